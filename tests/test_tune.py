"""What `harken tune` stores is used, and nothing else is lost."""

import json
import shutil
import threading
from pathlib import Path

import pytest

import harken
from harken.options import TranscribeOptions
from harken.output_policy import lock_output
from support.checkpoints import edit_json
from support.media import SAMPLE

RELEASED = Path(__file__).with_name("released")
ADAPTER = "dialects/experts/1-quick"
TEXT = "a few minutes late"


@pytest.fixture
def tune(cli):
    """Runs `harken tune` on one clip, in a directory that has copies of two released models."""
    Path("dev.jsonl").write_text(
        json.dumps({"audio_filepath": str(SAMPLE), "offset": 2, "duration": 1.5, "text": TEXT})
    )
    Path("names.txt").write_text(f"{TEXT}\n")
    shutil.copytree(RELEASED / "model-1", "model")
    shutil.copytree(RELEASED / "dialects-1", "dialects")
    return lambda *arguments: cli("tune", "dev.jsonl", "--precision=fp32", *arguments)


def store_hotwords(directory, hotword, **settings):
    Path(directory, "hotwords.txt").write_text(f"{hotword}\n")
    edit_json(Path(directory, "search.json"), format_version=1, hotwords="hotwords.txt", **settings)


def transcribe(model, speech, **options):
    return harken.transcribe(speech[32_000:56_000], model=Path(model).resolve(), precision="fp32", **options).text


def test_tune_save_when_greedy_ties_keeps_stored_hotwords(tune, speech):
    store_hotwords("model", "MinuTes", max_symbols=4)
    status, output, _ = tune("-m", "model", "--save", "--json")
    assert status == 0
    assert {trial["error_rate"] for trial in json.loads(output)["trials"] if "search" in trial} == {0}
    stored = json.loads(Path("model/search.json").read_text())
    assert stored == {"format_version": 1, "hotwords": "hotwords.txt", "max_symbols": 4, "hotword_bonus": 0.75}
    assert transcribe("model", speech) == "a few MinuTes late"


@pytest.mark.slow
def test_tune_save_when_greedy_wins_changes_nothing_and_says_so(tune):
    store_hotwords("model", "few feet")
    before = Path("model/search.json").read_bytes()
    status, output, messages = tune("-m", "model", "--save", "--hotword-bonus=100", "--beam=1000")
    assert status == 0
    assert "--search=greedy" in output.splitlines()[0]
    assert "its stored settings are kept" in messages
    assert Path("model/search.json").read_bytes() == before


def test_tune_save_replaces_foreign_hotwords_only_with_overwrite(tune):
    store_hotwords("model", "minutes")
    status, output, messages = tune("-m", "model", "--save", "--hotwords=names.txt")
    assert (status, output) == (1, "")
    assert "hotwords.txt: was edited or made elsewhere; --overwrite" in messages
    assert Path("model/hotwords.txt").read_text() == "minutes\n"
    assert tune("-m", "model", "--save", "--hotwords=names.txt", "--overwrite")[0] == 0
    assert Path("model/hotwords.txt").read_text() == f"{TEXT}\n"


def test_tune_save_replaces_own_weights_but_not_edited_ones(tune):
    for bonus in (1, 0.5):
        assert tune("-m", "model", "--save", "--hotwords=names.txt", f"--hotword-bonus={bonus}")[0] == 0
    edit_json(Path("model/search.json"), hotword_bonus=0.123)
    assert "search.json: was edited or made elsewhere" in tune("-m", "model", "--save")[2]
    assert json.loads(Path("model/search.json").read_text())["hotword_bonus"] == 0.123


def test_tune_save_waits_for_the_lock(tune, caplog):
    options = {"model": "model", "save": True, "hotwords": ["few"], "hotword_bonus": 1, "precision": "fp32"}
    thread = threading.Thread(target=harken.tune, args=("dev.jsonl",), kwargs=options)
    with lock_output(Path("model"), is_directory=True):
        thread.start()
        while thread.is_alive() and "another run is writing here" not in caplog.text:
            thread.join(0.05)
        assert not Path("model/search.json").exists()
    thread.join()
    assert Path("model/hotwords.txt").read_text() == "few\n"


def test_tune_save_on_an_adapter_is_used(tune, speech):
    plain, expected = (transcribe(ADAPTER, speech, **o) for o in ({}, {"hotwords": [TEXT], "hotword_bonus": 5}))
    assert tune("-m", ADAPTER, "--save", "--hotwords=names.txt", "--hotword-bonus=5")[0] == 0
    assert transcribe(ADAPTER, speech) == expected != plain
    assert transcribe("dialects", speech, dialect="quick") == expected
    assert not Path("dialects/shared/search.json").exists()


@pytest.mark.parametrize("directory", ["dialects", "dialects/shared"])
def test_dialect_model_uses_its_stored_settings_for_experts(tune, speech, directory):
    plain, expected = (transcribe(ADAPTER, speech, **o) for o in ({}, {"hotwords": [TEXT], "hotword_bonus": 5}))
    store_hotwords(directory, TEXT, hotword_bonus=5)
    assert transcribe("dialects", speech, dialect="quick") == expected != plain
    shared = harken.load("dialects", precision="fp32").prepare(TranscribeOptions()).first
    assert shared.plan(TranscribeOptions()).settings.hotword_bonus == 5


def test_tune_output_of_an_adapter_is_self_contained(tune, speech, tmp_path):
    expected = transcribe(ADAPTER, speech, hotwords=[TEXT], hotword_bonus=5)
    Path("dialects/shared/left-out.txt").write_text("confidential")
    shutil.copytree(RELEASED / "punctuation-1", f"{ADAPTER}/punctuation")
    assert tune("-m", ADAPTER, "-o", "copy", "--hotwords=names.txt", "--hotword-bonus=5", "--punctuate=none")[0] == 0
    shutil.rmtree("dialects")
    assert transcribe("copy", speech, punctuate="none") == expected
    assert Path("copy/punctuation/model.safetensors").is_file()
    content = b"".join(path.read_bytes() for path in Path("copy").rglob("*") if path.is_file())
    assert b"confidential" not in content
    assert bytes(tmp_path) not in content


def test_tune_output_keeps_foreign_files_without_overwrite(tune):
    arguments = ("-m", "model", "-o", "copy", "--hotwords=names.txt", "--hotword-bonus=1")
    Path("copy").mkdir()
    Path("copy/config.json").write_text("mine")
    assert tune(*arguments)[0] == 1
    assert Path("copy/config.json").read_text() == "mine"
    assert tune(*arguments, "--overwrite")[0] == 0
    assert tune(*arguments)[0] == 0
