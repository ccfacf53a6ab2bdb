"""The overwrite policy, the lock and resuming in `transcribe_files`, with a recognizer that only reads the audio."""

import errno
import hashlib
import json
import logging
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import harken
from harken import Segment, Transcript, Word
from harken.errors import OutputError
from harken.recognize import batch
from support.media import write

RELEASED = Path(__file__).parent / "released"
INPUTS = ["in/a/x.wav", "in/b/y.wav"]
OUTPUTS = {"out": "out/a/x.txt", "all.txt": "all.txt", "all.jsonl": "all.jsonl"}


class FakeRecognizer:
    """Transcribes a recording as its sample count. `before_result` is called with the name of each."""

    def __init__(self):
        self.load_count = 0
        self.failing_names = set()
        self.is_degraded = False
        self.before_result = lambda name: None

    def run_requests(self, model_options, options, ray_address, requests, progress):
        self.load_count += 1
        for recording, _ in requests:
            sample_count = len(recording.samples())
            self.before_result(recording.name)
            if recording.name in self.failing_names:
                yield harken.ModelError(f"{recording.name}: the language identification model is unavailable")
                continue
            segments = [Segment([Word(f"spoken{sample_count}", 0, 1, 1)])]
            details = {"warnings": tuple(recording.warnings), "models": ("fake",), "is_degraded": self.is_degraded}
            yield Transcript(segments, recording.duration, **details)


@pytest.fixture(autouse=True)
def recognizer(tmp_path, monkeypatch, speech):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    write(INPUTS[0], speech[:20_000])
    write(INPUTS[1], speech[:30_000])
    shutil.copytree(RELEASED / "dialects-1", "model")
    fake = FakeRecognizer()
    monkeypatch.setattr(batch, "_run_requests", fake.run_requests)
    return fake


def transcribe(inputs, output, **options):
    return harken.transcribe_files(inputs, output=output, **{"model": "model"} | options)


def get_counts(summary):
    return summary.transcribed, summary.skipped, len(summary.errors)


def read_rows(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def read_journals():
    return "".join(path.read_text() for path in Path().rglob(".*harken-journal"))


def flip_last_byte(path):
    """Change the content of `path`, but not its size or its modification time."""
    status = os.stat(path)
    data = Path(path).read_bytes()
    Path(path).write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize(("inputs", "output"), [(INPUTS[:1], "x.srt"), (INPUTS, "all.txt")])
@pytest.mark.parametrize("was_output", [True, False])
def test_edited_or_foreign_file_is_rejected_before_model_loads(recognizer, inputs, output, was_output):
    if was_output:
        transcribe(inputs, output)
    with open(output, "a") as file:
        file.write("corrected")
    recognizer.load_count = 0
    with pytest.raises(OutputError, match=f"{output}: was edited or made elsewhere; --overwrite"):
        transcribe(inputs, output)
    assert recognizer.load_count == 0
    assert Path(output).read_text().endswith("corrected")
    transcribe(inputs, output, overwrite=True)
    assert "spoken20000" in Path(output).read_text()
    assert "corrected" not in Path(output).read_text()


def test_unedited_file_is_replaced_by_other_recording():
    transcribe(INPUTS[0], "talk.txt")
    assert get_counts(transcribe(INPUTS[1], "talk.txt")) == (1, 0, 0)
    assert Path("talk.txt").read_text() == "spoken30000\n"
    assert get_counts(transcribe(INPUTS[1], "talk.txt")) == (0, 1, 0)


def test_directory_file_edited_during_run_is_kept(recognizer):
    transcribe(INPUTS, "out")
    recognizer.before_result = lambda name: Path("out/a/x.txt").write_text("corrected")
    summary = transcribe(INPUTS, "out", language="en")
    assert get_counts(summary) == (1, 0, 1)
    assert Path("out/a/x.txt").read_text() == "corrected"


def test_single_file_edited_during_run_is_kept_with_finished_work(recognizer):
    recognizer.before_result = lambda name: Path("all.txt").write_text("corrected")
    with pytest.raises(OutputError, match="was edited"):
        transcribe(INPUTS, "all.txt")
    assert Path("all.txt").read_text() == "corrected"
    os.rename("all.txt", "mine.txt")
    assert get_counts(transcribe(INPUTS, "all.txt")) == (0, 2, 0)
    assert "spoken30000" in Path("all.txt").read_text()


def test_directory_output_never_replaces_input_manifest():
    Path("in/a/x.jsonl").write_text('{"audio_filepath": "x.wav"}\n')
    with pytest.raises(harken.UsageError, match="is an input"):
        transcribe("in/a/x.jsonl", "in/a", format="jsonl", overwrite=True)


def run_concurrently(recognizer, caplog, first_inputs, second_inputs, output):
    """Start the second run while the first holds the lock, and return the second's future."""
    is_running, is_waiting = threading.Event(), threading.Event()
    recognizer.before_result = lambda name: (is_running.set(), is_waiting.wait(30))
    caplog.handler.addFilter(lambda record: "waiting" in record.getMessage() and not is_waiting.set())
    with ThreadPoolExecutor(2) as executor:
        first = executor.submit(transcribe, first_inputs, output)
        assert is_running.wait(30)
        second = executor.submit(transcribe, second_inputs, output)
    caplog.handler.filters.clear()
    assert is_waiting.is_set()
    assert first.result().errors == []
    return second


@pytest.mark.parametrize("output", OUTPUTS)
def test_concurrent_identical_run_waits_and_skips(recognizer, caplog, output):
    assert get_counts(run_concurrently(recognizer, caplog, INPUTS, INPUTS, output).result()) == (0, 2, 0)


def test_concurrent_run_into_directory_keeps_first_transcript(recognizer, caplog):
    os.rename(INPUTS[1], "in/b/x.wav")
    second = run_concurrently(recognizer, caplog, INPUTS[0], "in/b/x.wav", "out")
    assert get_counts(second.result()) == (0, 0, 1)
    assert Path("out/x.txt").read_text() == "spoken20000\n"


def test_concurrent_run_into_file_keeps_first_transcript(recognizer, caplog):
    second = run_concurrently(recognizer, caplog, INPUTS[0], INPUTS[1], "all.txt")
    assert "another run has just written other transcripts" in str(second.exception())
    assert Path("all.txt").read_text() == "spoken20000\n"


@pytest.mark.parametrize("output", OUTPUTS)
def test_interrupted_run_resumes(recognizer, output):
    def interrupt_second_input(name):
        if name == INPUTS[1]:
            raise KeyboardInterrupt

    recognizer.before_result = interrupt_second_input
    with pytest.raises(KeyboardInterrupt):
        transcribe(INPUTS, output)
    recognizer.before_result = lambda name: None
    assert get_counts(transcribe(INPUTS, output)) == (1, 1, 0)
    assert "spoken20000" in Path(OUTPUTS[output]).read_text()


@pytest.mark.parametrize("output", OUTPUTS)
def test_journals_hold_no_path_or_text(tmp_path, output):
    Path("names.txt").write_text("Jane\n")
    transcribe([os.path.abspath(path) for path in INPUTS], output, hotwords=os.path.abspath("names.txt"))
    journals = read_journals()
    assert Path(OUTPUTS[output]).name in journals
    for private_text in (tmp_path.name, "project", ".wav", "spoken", "Jane"):
        assert private_text not in journals


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize(
    ("model", "changed_path", "expected_counts"),
    [
        ("model", "model/shared/model.safetensors", (2, 0, 0)),
        ("model/experts/2-slow", "model/shared/model.safetensors", (2, 0, 0)),
        ("model", "names.txt", (2, 0, 0)),
        ("model", INPUTS[0], (1, 1, 0)),
    ],
)
def test_changed_dependency_is_transcribed_again(output, model, changed_path, expected_counts):
    Path("names.txt").write_text("Jane")
    transcribe(INPUTS, output, model=model, hotwords="names.txt")
    assert get_counts(transcribe(INPUTS, output, model=model, hotwords="names.txt")) == (0, 2, 0)
    flip_last_byte(changed_path)
    assert get_counts(transcribe(INPUTS, output, model=model, hotwords="names.txt")) == expected_counts


def test_audio_changed_during_run_is_not_finished(recognizer, speech):
    recognizer.before_result = lambda name: write(name, speech[:40_000])
    transcribe(INPUTS[0], "out")
    recognizer.before_result = lambda name: None
    transcribe(INPUTS[0], "out")
    assert Path("out/x.txt").read_text() == "spoken40000\n"


@pytest.mark.parametrize("output", OUTPUTS)
def test_copied_project_stays_finished(tmp_path, monkeypatch, output):
    transcribe(INPUTS, output)
    shutil.copytree(".", tmp_path / "copy", copy_function=shutil.copyfile)
    monkeypatch.chdir(tmp_path / "copy")
    assert get_counts(transcribe(INPUTS, output)) == (0, 2, 0)


def test_hub_model_is_finished_after_download_and_stale_after_update(recognizer, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    reference_path = tmp_path / "hub/models--openai--whisper-tiny/refs/main"
    reference_path.parent.mkdir(parents=True)
    recognizer.before_result = lambda name: reference_path.write_text("a" * 40)
    transcribe(INPUTS, "out", model="whisper-tiny")
    assert get_counts(transcribe(INPUTS, "out", model="openai/whisper-tiny")) == (0, 2, 0)
    reference_path.write_text("b" * 40)
    assert get_counts(transcribe(INPUTS, "out", model="whisper-tiny")) == (2, 0, 0)


@pytest.mark.parametrize("output", OUTPUTS)
def test_failed_input_is_retried(recognizer, output):
    recognizer.failing_names = {INPUTS[0]}
    assert get_counts(transcribe(INPUTS, output)) == (1, 0, 1)
    recognizer.failing_names = set()
    assert get_counts(transcribe(INPUTS, output)) == (1, 1, 0)
    assert "spoken20000" in Path(OUTPUTS[output]).read_text()
    assert "unavailable" not in Path(OUTPUTS[output]).read_text()


def test_failed_row_marks_text_of_other_settings_as_earlier(recognizer):
    transcribe(INPUTS, "all.jsonl")
    recognizer.failing_names = {INPUTS[0]}
    transcribe(INPUTS, "all.jsonl", language="en")
    failed_row, finished_row = read_rows("all.jsonl")
    assert failed_row["pred_text"] == "spoken20000"
    assert "pred_text is from an earlier run" in failed_row["error"]
    assert "error" not in finished_row
    recognizer.failing_names = set()
    assert get_counts(transcribe(INPUTS, "all.jsonl", language="en")) == (1, 1, 0)


def test_failed_row_has_warnings_and_models(recognizer):
    recognizer.failing_names = {INPUTS[0]}
    transcribe(INPUTS, "all.jsonl")
    assert [(row["warnings"], row["models"]) for row in read_rows("all.jsonl")] == [([], []), ([], ["fake"])]


@pytest.mark.parametrize("output", OUTPUTS)
def test_warning_is_logged_returned_and_repeated_when_skipped(caplog, output):
    os.truncate(INPUTS[1], 44 + 32_000 + 34)
    expected = [f"{INPUTS[1]}: it is cut short, and ends at 1.0 s"]
    for expected_counts in [(2, 0, 0), (0, 2, 0)]:
        caplog.clear()
        with caplog.at_level(logging.WARNING, "harken"):
            summary = transcribe(INPUTS, output)
        assert get_counts(summary) == expected_counts
        assert summary.warnings == expected
        assert caplog.messages == expected


@pytest.mark.parametrize("output", ["out", "all.txt"])
def test_full_disk_error_names_output(monkeypatch, output):
    def fail_sync(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fail_sync)
    with pytest.raises(OSError, match="space") as raised:
        transcribe(INPUTS, output)
    assert Path(raised.value.filename) == Path(OUTPUTS[output])


@pytest.mark.parametrize(
    ("model", "expected"),
    [("model", []), ("model/shared", ["--dialect is ignored, because the model has no dialects"])],
)
def test_dialect_option_is_reported_if_model_has_no_dialects(model, expected):
    messages = []
    transcribe(INPUTS, "out", model=model, dialect="slow", report=messages.append)
    assert messages == expected


@pytest.mark.parametrize("output", ["out", "all.jsonl"])
def test_embedded_audio_is_resumed_row_by_row(speech, output):
    parquet = pytest.importorskip("pyarrow.parquet")
    pyarrow = pytest.importorskip("pyarrow")

    def write_shard():
        cells = [{"bytes": Path(path).read_bytes(), "path": Path(path).name} for path in INPUTS]
        parquet.write_table(pyarrow.table({"audio": cells, "text": ["a", "b"]}), "train.parquet")

    write_shard()
    assert get_counts(transcribe("train.parquet", output)) == (2, 0, 0)
    write(INPUTS[1], speech[:40_000])
    write_shard()
    assert get_counts(transcribe("train.parquet", output)) == (1, 1, 0)
    assert "spoken40000" in Path("out/y.txt" if output == "out" else output).read_text()


def test_device_output_is_written_without_journal():
    assert get_counts(transcribe(INPUTS, os.devnull)) == (2, 0, 0)
    assert read_journals() == ""


def build_released_entry(audio_path, text, **fields):
    """Return a journal line as harken 0.1.0 wrote it."""
    digest = hashlib.sha256(text.encode()).hexdigest()[:24]
    return "\n" + json.dumps({"source": os.path.abspath(audio_path), "key": digest[::-1], "digest": digest, **fields})


def test_released_directory_journal_proves_outputs_and_loses_paths():
    for name, text in [("a/x.txt", "first\n"), ("b/y.txt", "corrected\n")]:
        Path("out", name).parent.mkdir(parents=True)
        Path("out", name).write_bytes(text.encode())
    Path("out/.harken-journal").write_text(
        build_released_entry(INPUTS[0], "first\n", file="a/x.txt")
        + build_released_entry(INPUTS[1], "second\n", file="b/y.txt")
    )
    assert get_counts(transcribe(INPUTS, "out")) == (1, 0, 1)
    assert Path("out/a/x.txt").read_text() == "spoken20000\n"
    assert Path("out/b/y.txt").read_text() == "corrected\n"
    assert "project" not in read_journals()


@pytest.mark.parametrize(
    ("suffix", "is_unedited"),
    [("", True), ('{"pred_text": "", "error": "x"}\n', True), ('{"pred_text": "x"}\n', False)],
)
def test_released_file_journal_proves_output_and_loses_paths(suffix, is_unedited):
    row = '{"pred_text": "first"}\n'
    Path("all.jsonl").write_bytes((row + suffix).encode())
    Path(".all.jsonl.harken-journal").write_text(build_released_entry(INPUTS[0], row, span=[0, len(row)]))
    if is_unedited:
        assert get_counts(transcribe(INPUTS, "all.jsonl")) == (2, 0, 0)
    else:
        with pytest.raises(OutputError, match="was edited"):
            transcribe(INPUTS, "all.jsonl")
    assert "location" in read_journals()
    assert "project" not in read_journals()


@pytest.mark.parametrize("output", OUTPUTS)
def test_degraded_result_is_written_but_not_finished(recognizer, output):
    recognizer.is_degraded = True
    transcribe(INPUTS, output)
    assert "spoken20000" in Path(OUTPUTS[output]).read_text()
    recognizer.is_degraded = False
    assert transcribe(INPUTS, output).transcribed == 2
    assert transcribe(INPUTS, output).skipped == 2
