import json
import os
from pathlib import Path

# Both are read when their library is imported. Parallel workers must not spin while they wait for a core, and the Hub's
# HTTP client overflows on a timeout of years, which some proxies' settings give it.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ["HF_HUB_ETAG_TIMEOUT"] = "120"

import pytest
from hypothesis import settings

import harken
from harken.cli import main
from harken.models.loading import open_checkpoint
from support.media import SAMPLE, read
from support.tiny import FAMILIES, make_checkpoint

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of public corpora that docs/development.md describes."""
    if "HARKEN_TEST_DATA" not in os.environ:
        pytest.skip("HARKEN_TEST_DATA is not set")
    return Path(os.environ["HARKEN_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def corpus(data):
    def rows(name):
        lines = (data / name).read_text("utf-8").splitlines()
        return [row | {"path": (data / name).parent / row["audio_filepath"]} for row in map(json.loads, lines)]

    return rows


@pytest.fixture(scope="session")
def published():
    """A published model's folder. Only a run without the corpora may go without the models."""

    def folder(name):
        try:
            return open_checkpoint(name).files[0].parent
        except harken.ModelError as error:
            if "HARKEN_TEST_DATA" in os.environ:
                raise
            pytest.skip(str(error))

    return folder


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HARKEN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def parakeet(published):
    """The default, which is Parakeet for English."""
    published("parakeet")
    return harken.load(device="cpu")


@pytest.fixture(scope="session")
def whisper(published):
    return harken.load(published("whisper-base"), device="cpu")


@pytest.fixture(scope="session")
def wav2vec2(published):
    return harken.load(published("wav2vec2"), device="cpu")


@pytest.fixture(scope="session")
def speech():
    return read(SAMPLE)


@pytest.fixture(scope="session", params=FAMILIES)
def family(request, tmp_path_factory):
    """Each kind of model, tiny and random, as transformers saves it."""
    return make_checkpoint(request.param, tmp_path_factory.mktemp(request.param))


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return make_checkpoint("ctc", tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder, and returns its status, output and messages."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return run


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark each test that uses a published model or a corpus, so that the default run downloads nothing."""
    for item in items:
        if {"published", "data"} & set(item.fixturenames):
            item.add_marker(pytest.mark.published)
