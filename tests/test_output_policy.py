"""The overwrite policy and the output lock."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harken.errors import OutputError, UsageError
from harken.output_policy import JOURNAL_NAME, guard_outputs, lock_output, stage_directory


def write_output(path, text, overwrite=False):
    with guard_outputs([path], overwrite=overwrite) as guard:
        guard.write_lines(path, [text])


def write_directory(path, texts_by_name, overwrite=False):
    with stage_directory(path, overwrite=overwrite) as staging_directory:
        for name, text in texts_by_name.items():
            (staging_directory / name).parent.mkdir(exist_ok=True)
            (staging_directory / name).write_text(text)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "talk.txt"


def test_unedited_output_is_replaced(path):
    write_output(path, "first")
    write_output(path, "second")
    assert path.read_text() == "second\n"
    assert sorted(os.listdir(path.parent)) == [JOURNAL_NAME, path.name]


@pytest.mark.parametrize("was_output", [True, False])
def test_edited_or_foreign_file_requires_overwrite(path, was_output):
    if was_output:
        write_output(path, "first")
    path.write_text("corrected")
    with pytest.raises(OutputError, match=r"talk\.txt: was edited or made elsewhere; --overwrite"):
        write_output(path, "second")
    assert path.read_text() == "corrected"
    write_output(path, "second", overwrite=True)
    assert path.read_text() == "second\n"


def test_empty_file_is_replaced(path):
    path.touch()
    write_output(path, "text")
    assert path.read_text() == "text\n"


def test_edit_during_run_is_kept(path):
    write_output(path, "first")
    with guard_outputs([path], overwrite=False) as guard:
        path.write_text("corrected")
        with pytest.raises(OutputError):
            guard.write_lines(path, ["second"])
    assert path.read_text() == "corrected"


def test_input_is_never_replaced(path):
    path.write_text("input")
    with pytest.raises(UsageError, match="is an input"), guard_outputs([path], overwrite=True, inputs=[path]):
        pass


def test_journal_holds_no_path_or_text(path):
    write_output(path, "confidential")
    journal = (path.parent / JOURNAL_NAME).read_text()
    assert path.name in journal
    assert str(path.parent) not in journal
    assert "confidential" not in journal


def test_device_is_written_without_journal():
    write_output(Path(os.devnull), "text")
    assert not Path(os.devnull).is_file()
    assert not Path(os.devnull).with_name(JOURNAL_NAME).exists()


def test_concurrent_runs_are_serialized(path):
    write_output(path, "0")
    barrier = threading.Barrier(4)

    def increment_counter(_):
        barrier.wait()
        for _ in range(3):
            with guard_outputs([path], overwrite=False) as guard:
                guard.write_lines(path, [str(int(path.read_text()) + 1)])

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(increment_counter, range(4)))
    assert path.read_text() == "12\n"


def test_lock_without_wait_rejects_second_run(tmp_path):
    def acquire_lock():
        with lock_output(tmp_path, is_directory=True, wait=False):
            pass

    with lock_output(tmp_path, is_directory=True), ThreadPoolExecutor(1) as executor:
        error = executor.submit(acquire_lock).exception()
    assert "another run is writing here" in str(error)


def test_staged_directory_replaces_previous_output_as_a_whole(tmp_path):
    write_directory(tmp_path, {"config": "1", "shards/old": "1"})
    write_directory(tmp_path, {"config": "2", "weights": "2"})
    assert (tmp_path / "config").read_text() == "2"
    assert (tmp_path / "weights").read_text() == "2"
    assert not (tmp_path / "shards" / "old").exists()


def test_staged_directory_error_names_output_path(tmp_path):
    with pytest.raises(FileNotFoundError) as raised, stage_directory(tmp_path, overwrite=False) as staging_directory:
        (staging_directory / "missing" / "weights").touch()
    assert raised.value.filename == str(tmp_path / "missing" / "weights")


def test_staged_directory_never_removes_foreign_files(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(OutputError, match="notes: was edited or made elsewhere"):
        write_directory(tmp_path, {"config": "1"})
    write_directory(tmp_path, {"config": "1"}, overwrite=True)
    assert (tmp_path / "notes").read_text() == "mine"


def test_staged_directory_never_removes_other_outputs(tmp_path):
    write_output(tmp_path / "talk.srt", "subtitles")
    write_directory(tmp_path / "other-model", {"config": "other"})
    with pytest.raises(OutputError, match="is another command's output"):
        write_directory(tmp_path, {"config": "1"})
    write_directory(tmp_path, {"config": "1"}, overwrite=True)
    assert (tmp_path / "talk.srt").read_text() == "subtitles\n"
    assert (tmp_path / "other-model" / "config").read_text() == "other"
