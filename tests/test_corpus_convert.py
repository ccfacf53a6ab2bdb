"""`harken data convert`: the overwrite policy, and channels."""

from pathlib import Path

import numpy as np
import pytest

import harken
from support.corpus_reading import read_fields, write_text_file
from support.media import write

OUTPUTS = {"jsonl": "out.jsonl", "kaldi": "out", "lhotse": "out"}


@pytest.fixture(autouse=True)
def stereo_call(cli, speech):
    write("c/call.wav", np.stack([speech[:32_000], speech[32_000:64_000]], axis=1))
    write_text_file("whole.csv", "file,text\nc/call.wav,one\n")
    write_text_file("segmented.csv", "file,text,start,end\nc/call.wav,one,0,1\n")


@pytest.mark.parametrize(
    ("output_format", "existing_path"),
    [("jsonl", "out.jsonl"), ("kaldi", "out/text"), ("kaldi", "out/segments"), ("lhotse", "out/cuts.jsonl.gz")],
)
def test_convert_foreign_file_is_kept_without_overwrite(cli, output_format, existing_path):
    write_text_file(existing_path, "precious")
    arguments = ["data", "convert", "whole.csv", "-o", OUTPUTS[output_format], "--to", output_format]
    status, _, messages = cli(*arguments)
    assert status == 1
    assert f"{existing_path}: was edited or made elsewhere; --overwrite" in messages
    assert Path(existing_path).read_text() == "precious"
    assert list(Path().glob("out/[!.]*")) in ([], [Path(existing_path)])
    assert cli(*arguments, "--overwrite")[0] == 0
    assert read_fields(OUTPUTS[output_format]) == [("call.wav", "one")]


@pytest.mark.parametrize("output_format", OUTPUTS)
def test_convert_own_unedited_output_is_replaced(output_format):
    harken.convert_corpus("segmented.csv", OUTPUTS[output_format], to=output_format)
    harken.convert_corpus("whole.csv", OUTPUTS[output_format], to=output_format)
    assert read_fields(OUTPUTS[output_format], "offset", "duration") == [(None, 2)]


def test_convert_input_is_kept_despite_overwrite():
    harken.convert_corpus("whole.csv", "out", to="kaldi")
    with pytest.raises(harken.UsageError, match="is an input"):
        harken.convert_corpus("out", "out", to="kaldi", overwrite=True)


def test_convert_many_missing_files_are_one_line(cli):
    write_text_file("gone.csv", "file,text\n" + "".join(f"/x/{number}.wav,a\n" for number in range(50)))
    status, _, messages = cli("data", "convert", "gone.csv", "-o", "out.jsonl")
    assert status == 1
    assert [line for line in messages.splitlines() if "missing" in line] == [messages.splitlines()[0]]
    assert "50 rows" in messages


@pytest.mark.parametrize("output_format", OUTPUTS)
def test_convert_kaldi_channels_are_kept(speech, output_format):
    write_text_file("c/wav.scp", "call call.wav\n")
    write_text_file("c/segments", "left call 0 1 0\nmixed call 0 1\nright call 1 2 1\n")
    harken.convert_corpus("c", OUTPUTS[output_format], to=output_format)
    for corpus in ("c", OUTPUTS[output_format]):
        left, mixed, right = harken.read_corpus(corpus)
        assert (left.channel, mixed.channel, right.channel) == (0, None, 1)
        np.testing.assert_allclose(right.recording().samples(), speech[48_000:64_000], atol=1e-4)


def test_convert_whole_channel_to_kaldi_writes_a_segment():
    write_text_file("a.jsonl", '{"id": "a", "audio_filepath": "c/call.wav", "channel_selector": 1}')
    harken.convert_corpus("a.jsonl", "out", to="kaldi")
    assert Path("out/segments").read_text() == "a a 0 2.0 1\n"


def test_convert_nonexistent_channel_is_an_error():
    write_text_file("a.jsonl", '{"audio_filepath": "c/call.wav", "duration": 2, "channel_selector": 2}')
    (problem,) = harken.convert_corpus("a.jsonl", "out.jsonl").problems
    assert "has no channel 2" in str(problem)


def test_convert_stm_speakers_and_channels_are_kept():
    write_text_file("c/call.stm", "call A agent 0 1 hello\ncall B caller 1 2 hi\n")
    harken.convert_corpus("c", "out.jsonl")
    assert read_fields("out.jsonl", "text", "speaker", "channel") == [("hello", "agent", 0), ("hi", "caller", 1)]
