"""`harken transcribe`, with a tiny model: what matters here is where the text goes."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

import harken
from harken.cli import arguments as cli_arguments, terminal
from harken.options import Format, choices
from harken.recognize.live import Stream, Update
from support.media import read, write


@pytest.fixture
def transcribe(cli, tiny, speech):
    write("in/a/x.wav", speech[:40_000])
    write("in/b/x.mp3", speech[60_000:100_000], "libmp3lame")
    return lambda *arguments: cli("transcribe", "-m", tiny, *arguments)


def listing(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("[!.]*") if path.is_file())


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.mark.parametrize("format", choices(Format))
def test_printing_and_writing_agree(transcribe, format):
    status, printed, messages = transcribe("in/a/x.wav", "-f", format)
    assert (status, messages) == (0, "")
    assert printed.strip()
    assert transcribe("in/a/x.wav", "-o", f"out/x.{format}") == (0, "", "")
    assert sorted(os.listdir("out")) == [".harken-journal", f"x.{format}"]
    assert Path(f"out/x.{format}").read_text() == printed


def test_the_command_and_the_api_agree(transcribe, tiny):
    assert transcribe("in/a/x.wav", "-f", "srt")[1] == harken.render(harken.transcribe("in/a/x.wav", model=tiny), "srt")


@pytest.mark.parametrize("inputs", [["in"], ["in/a/x.wav", "in/b/x.mp3"]])
def test_a_folder_mirrors_the_inputs(transcribe, inputs):
    assert transcribe(*inputs, "-o", "out")[0] == 0
    assert listing("out") == ["a/x.txt", "b/x.txt"]


def test_names_that_differ_only_in_extension(transcribe):
    os.rename("in/b/x.mp3", "in/a/x.mp3")
    transcribe("in/a", "-o", "out")
    assert listing("out") == ["x.mp3.txt", "x.wav.txt"]


def test_bad_inputs_get_a_line_each_and_the_rest_are_finished(transcribe):
    Path("in/empty.wav").touch()
    Path("in/notes.wav").write_text("Remember to buy milk.\n" * 50)
    write("in/mute.mp4", None, video=True)
    status, _, messages = transcribe("in", "in/gone.wav", "-o", "out")
    assert status == 1
    assert messages.replace(os.sep, "/").splitlines() == [
        "harken: in/gone.wav: No such file or directory",
        "harken: in/empty.wav: the file is empty",
        "harken: in/mute.mp4: has no sound",
        "harken: in/notes.wav: is not audio or video, or its header is damaged or missing",
    ]
    assert listing("out") == ["a/x.txt", "b/x.txt"]


def test_a_manifest_keeps_its_order_and_fields(transcribe, tiny):
    rows = [
        {"audio_filepath": "b/x.mp3", "text": "คำ", "speaker": 7},
        {"audio_filepath": "gone.wav"},
        {"audio_filepath": "a/x.wav", "offset": 1, "duration": 1},
        {"audio_filepath": "a/x.wav", "offset": -3},
        {"audio_filepath": "a/x.wav", "text": ""},
    ]
    Path("in/list.jsonl").write_text("\n".join(map(json.dumps, rows)))
    status, output, _ = transcribe("in/list.jsonl", "-f", "jsonl")
    results = lines(output)
    assert status == 1
    assert all(row.items() <= result.items() for row, result in zip(rows, results, strict=True))
    assert "gone.wav" in results[1]["error"]
    assert results[2]["pred_text"]
    assert "not a time" in results[3]["error"]
    assert results[2]["pred_text"] == harken.transcribe(read("in/a/x.wav")[16000:32000], model=tiny).text


@pytest.mark.parametrize("output", ["out", "out.jsonl"])
def test_only_what_changed_is_done_again(transcribe, speech, output):
    assert transcribe("in", "-o", output)[2] == ""
    assert "skipped 2" in transcribe("in", "-o", output)[2]
    write("in/a/x.wav", speech[100_000:150_000])
    assert "skipped 1" in transcribe("in", "-o", output)[2]
    if output == "out":
        assert Path("out/a/x.txt").read_text() == transcribe("in/a/x.wav")[1]
    else:
        assert Path(output).read_text() == transcribe("in", "-f", "jsonl")[1]
    assert transcribe("in", "-o", output, "--split-channels")[2] == ""


def test_an_edited_transcript_is_never_lost(transcribe):
    transcribe("in", "-o", "out")
    Path("out/a/x.txt").write_text("corrected")
    assert transcribe("in", "-o", "out")[0] == 0
    status, _, messages = transcribe("in", "-o", "out", "--split-channels")
    assert status == 1
    assert "--overwrite" in messages
    assert Path("out/a/x.txt").read_text() == "corrected"
    assert transcribe("in", "-o", "out", "--overwrite")[0] == 0
    assert Path("out/a/x.txt").read_text() != "corrected"


def test_a_failed_input_never_costs_finished_text(transcribe):
    inputs = ["in/a/x.wav", "in/b/x.mp3"]
    transcribe(*inputs, "-o", "all.jsonl")
    finished = Path("all.jsonl").read_text()
    assert transcribe("slip.wav", "-o", "all.jsonl")[0] == 1
    assert Path("all.jsonl").read_text() == finished
    os.remove(inputs[1])
    assert transcribe(*inputs, "-o", "all.jsonl")[0] == 1
    assert Path("all.jsonl").read_text() == finished


def test_another_recording_of_the_same_name_does_not_replace_a_transcript(transcribe):
    transcribe("in/a/x.wav", "-o", "out")
    first = Path("out/x.txt").read_text()
    status, _, messages = transcribe("in/b/x.mp3", "-o", "out")
    assert status == 1
    assert "x.txt: is the output for another recording or command; --overwrite" in messages
    assert Path("out/x.txt").read_text() == first


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize(("stop", "output"), [("SIGINT", "out"), ("SIGINT", "o.jsonl"), ("SIGKILL", "o.jsonl")])
def test_an_interrupted_batch_resumes(transcribe, tiny, speech, stop, output):
    for number in range(20):
        write(f"in/{number:02}.wav", speech)
    os.mkfifo("waits.wav")  # Nobody writes to it, so the batch cannot finish first.
    command = [sys.executable, "-m", "harken", "transcribe", "-m", tiny, "in", "waits.wav", "-o", output]
    interruptible = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # Background jobs inherit deafness to it.
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=interruptible) as process:
        while process.poll() is None and not any(j.read_text().count("\n") > 3 for j in Path().rglob(".*journal")):
            time.sleep(0.05)
        process.send_signal(getattr(signal, stop))
        messages = process.communicate(timeout=60)[1]
    assert stop == "SIGKILL" or (process.returncode, messages) == (130, "harken: interrupted\n")
    os.remove("waits.wav")
    write("waits.wav", speech)
    assert "skipped" in transcribe("in", "waits.wav", "-o", output)[2]
    if output == "out":
        assert len(listing("out")) == 23
    else:
        assert Path(output).read_text() == transcribe("in", "waits.wav", "-f", "jsonl")[1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "required"),
        (["in", "-f", "doc"], "invalid choice"),
        (["in", "--threads", "0"], "threads"),
        (["in", "-o", "all.srt"], "cannot hold 2 recordings"),
        (["in", "-o", "in/a/x.wav"], "is a file"),
        (["in", "-m", "parakeet-ctc", "-l", "German"], "does not know the language"),
        (["in/a/x.wav", "-f", "vtt", "-o", "x.srt"], "does not fit"),
        (["in", "-o", ""], "empty"),
        (["-", "-"], "only once"),
        (["in", "--sample-rate", "8000"], "--sample-rate is for the raw audio of --live"),
        (["-", "--live", "--ray", "local"], "--live cannot be combined with --ray"),
        (["-", "--live", "--track", "2", "--subset", "dev"], "--live cannot be combined with --track, --subset"),
    ],
)
def test_wrong_usage(transcribe, arguments, cause):
    status, output, messages = transcribe(*arguments)
    assert (status, output) == (2, "")
    assert cause in messages


def test_importing_and_help_leave_torch_alone():
    command = [sys.executable, "-X", "importtime", "-m", "harken", "transcribe", "--help"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert "--split-channels" in result.stdout
    assert "harken.options" in result.stderr
    assert "torch" not in result.stderr


def test_a_cached_model_works_offline(published, speech, tmp_path):
    published("parakeet-ctc")
    command = [
        sys.executable,
        "-m",
        "harken",
        "transcribe",
        "-m",
        "parakeet-ctc",
        write(tmp_path / "a.wav", speech[:56_000]),
    ]
    output = subprocess.check_output(command, env=os.environ | {"HF_HUB_OFFLINE": "1"}, text=True)
    assert output == "the morning train left the station a few minutes late\n"


def test_a_folder_wins_over_a_short_name(transcribe, cli, tiny):
    shutil.copytree(tiny, "whisper-tiny")
    assert cli("transcribe", "in/a/x.wav", "-m", "whisper-tiny") == transcribe("in/a/x.wav")


def test_corpus_option_without_corpus_is_reported(transcribe):
    status, _, messages = transcribe("in", "--text-column", "sentence")
    assert status == 0
    assert messages == "harken: --text-column is ignored, because no input is read as a corpus\n"
    Path("in/list.csv").write_text("file_name,sentence\na/x.wav,hello\n")
    assert transcribe("in/list.csv", "--text-column", "sentence")[2] == ""


def test_wildcards_are_expanded_where_the_shell_does_not(transcribe, monkeypatch):
    monkeypatch.setattr(cli_arguments, "_SHELL_EXPANDS_WILDCARDS", False)
    shutil.copy("in/a/x.wav", "in/a/[1] talk.wav")
    status, output, messages = transcribe("in/?/x.*", "in/a/[1]*.wav", "*.ogg", "-f", "jsonl")
    paths = [Path(row["audio_filepath"]).as_posix() for row in lines(output)]
    assert paths == ["in/a/x.wav", "in/b/x.mp3", "in/a/[1] talk.wav", "*.ogg"]
    assert (status, messages) == (1, "harken: *.ogg: No such file or directory\n")


@pytest.mark.parametrize(
    ("times", "expected"), [([0, 31, 32], ["transcribing 3/5: 60%", "transcribing 5/5: 100%"]), ([0, 1, 2], [])]
)
def test_piped_progress_ends_at_100_percent_if_it_was_shown(capsys, monkeypatch, times, expected):
    clock = SimpleNamespace(seconds=times[0])
    monkeypatch.setattr(terminal, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    with terminal.progress_bar("Transcribing") as progress:
        clock.seconds = times[1]
        progress(3, 5)
        clock.seconds = times[2]
        progress(5, 5)
    assert capsys.readouterr().err.splitlines() == [f"harken: {line}" for line in expected]


@pytest.mark.parametrize("format", ["txt", "jsonl"])
def test_live_mode_reports_warnings(transcribe, monkeypatch, format):
    update = Update([harken.Word("hello", 0, 1, 1)], True, ("audio was dropped",), ("tiny",))
    monkeypatch.setattr(Stream, "finish", lambda self: [update])
    Path("empty.raw").touch()
    with open("empty.raw") as standard_input:
        monkeypatch.setattr(sys, "stdin", standard_input)
        status, output, messages = transcribe("-", "--live", "-f", format)
    assert (status, messages) == (0, "harken: standard input: audio was dropped\n")
    if format == "txt":
        assert output == "hello\n"
    else:
        assert [(row["warnings"], row["models"]) for row in lines(output)] == [(["audio was dropped"], ["tiny"])]
