"""Drive the installed Chromium or Firefox through Selenium, with a fake microphone and no background networking."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from selenium import webdriver

from support.serving import wait_until

BROWSER_NAMES = ("chromium", "firefox")

_CHROMIUM_ARGUMENTS = (
    "--headless",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--mute-audio",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--use-fake-ui-for-media-stream",
    "--use-fake-device-for-media-stream",
)
# geckodriver's default profile already disables updates and Safe Browsing.
_FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "browser.region.network.url": "",
    "dom.push.connection.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "toolkit.telemetry.enabled": False,
    "media.navigator.streams.fake": True,
    "media.navigator.permission.disabled": True,
    "browser.download.folderList": 2,  # Use browser.download.dir.
    "browser.download.alwaysOpenPanel": False,
}


def start_browser(name, download_directory):
    """Return a context manager for a headless browser's WebDriver. Skip the test if a program is not on PATH.

    Selenium Manager, which downloads drivers and sends statistics, never runs when the driver's path is given.
    """
    return _start_chromium(download_directory) if name == "chromium" else _start_firefox(download_directory)


def _start_chromium(download_directory):
    options = _configure(webdriver.ChromeOptions(), _find_program("chromium", "chromium-browser"))
    for argument in _CHROMIUM_ARGUMENTS:
        options.add_argument(argument)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium does not start as root with its sandbox.
    preferences = {
        "download.default_directory": str(download_directory),
        "profile.default_content_setting_values.automatic_downloads": 1,
    }
    options.add_experimental_option("prefs", preferences)
    return webdriver.Chrome(options, webdriver.ChromeService(_find_program("chromedriver")))


@contextmanager
def _start_firefox(download_directory):
    options = _configure(webdriver.FirefoxOptions(), _find_program("firefox-esr", "firefox"))
    options.add_argument("-headless")
    for key, value in (_FIREFOX_PREFERENCES | {"browser.download.dir": str(download_directory)}).items():
        options.set_preference(key, value)
    driver_path = _find_program("geckodriver")
    with _start_null_audio_device() as environment:
        environment["MOZ_REMOTE_SETTINGS_DEVTOOLS"] = "1"  # Or services.settings.server is ignored.
        with webdriver.Firefox(options, webdriver.FirefoxService(driver_path, env=environment)) as driver:
            yield driver


@contextmanager
def _start_null_audio_device():
    """Yield an environment with a private PulseAudio server. Without a device, Firefox neither plays nor records."""
    if sys.platform != "linux":
        yield dict(os.environ)
        return
    command = [_find_program("pulseaudio"), "-n", "--exit-idle-time=-1", "--use-pid-file=no", "--disable-shm"]
    command += ["--realtime=no", "--high-priority=no"]
    with tempfile.TemporaryDirectory() as directory:  # The path of a socket must be short.
        socket_path = Path(directory, "audio")
        command += ["--load=module-null-sink norewinds=1"]
        command += [f"--load=module-native-protocol-unix socket={socket_path} auth-anonymous=1"]
        environment = {"HOME": directory, "XDG_RUNTIME_DIR": directory}
        with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as process:
            try:
                wait_until(socket_path.exists)
                yield os.environ | {"PULSE_SERVER": f"unix:{socket_path}"}
            finally:
                process.terminate()


def _configure(options, binary_path):
    options.binary_location = binary_path
    options.enable_bidi = True  # For script errors, and for viewports narrower than the smallest window.
    options.set_capability("unhandledPromptBehavior", {"beforeUnload": "accept", "default": "ignore"})
    return options


def _find_program(*names):
    for name in names:
        if path := shutil.which(name):
            return path
    pytest.skip(f"{names[0]} is not installed")
