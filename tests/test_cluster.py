"""A local Ray cluster of two workers."""

import json
import logging
import pickle
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from harken.options import ModelOptions
from harken.recognize import cluster
from support.media import write
from support.serving import wait_until


@pytest.mark.slow
def test_ray_with_killed_worker_matches_single_process(cli, tiny, speech):
    pytest.importorskip("ray")
    for number in range(12):
        write(f"{number}.wav", speech[2000 * number :][:150_000])
    Path("bad.wav").write_text("no audio")
    Path("11.wav").write_bytes(Path("11.wav").read_bytes()[:200_000])
    names = [f"{number % 12}.wav" for number in range(120)] + ["bad.wav"]
    Path("a.jsonl").write_text("".join(json.dumps({"audio_filepath": name}) + "\n" for name in names))
    assert cli("transcribe", "a.jsonl", "-m", tiny, "-o", "alone.jsonl")[0] == 1
    command = ["transcribe", "a.jsonl", "-m", tiny, "-o", "spread.jsonl", "--ray", "local", "--threads=1"]
    with subprocess.Popen([sys.executable, "-m", "harken", *command]) as process:
        journal = Path(".spread.jsonl.harken-journal")
        wait_until(lambda: process.poll() is not None or (journal.exists() and journal.stat().st_size), 300)
        children = psutil.Process(process.pid).children(recursive=True)
        workers = [child for child in children if "MapWorker" in " ".join(child.cmdline())]
        assert len(workers) >= 2
        assert journal.read_text().count("\n") < 110
        assert not any("dashboard.py" in " ".join(child.cmdline()) for child in children)  # It would use the network.
        workers[0].kill()
    assert process.returncode == 1
    assert Path("spread.jsonl").read_text() == Path("alone.jsonl").read_text()
    assert "cut short" in json.loads(Path("spread.jsonl").read_text().splitlines()[11])["warnings"][0]
    assert "skipped 120" in cli(*command[:-3])[2]


def test_worker_returns_log_messages_once(tiny, monkeypatch):
    logger = logging.getLogger("harken")
    monkeypatch.setattr(logger, "handlers", [])
    worker = cluster._Worker(ModelOptions(model=str(tiny), precision="fp32"))
    logger.warning("%s: holds no hotwords", "names.txt")
    task = {"task": pickle.dumps([])}
    assert pickle.loads(worker(task)["messages"]) == [(logging.WARNING, "names.txt: holds no hotwords")]
    assert pickle.loads(worker(task)["messages"]) == []
