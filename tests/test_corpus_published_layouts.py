"""The layouts of published corpora: Lhotse's recipes, Common Voice, OpenSLR, FLEURS, MLS and LJSpeech."""

import json
import logging
from pathlib import Path

import pytest

import harken
from support.corpus_reading import read_errors, read_fields, write_text_file
from support.media import write


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def logged_warnings(monkeypatch):
    messages = []
    monkeypatch.setattr(logging.getLogger("harken"), "warning", lambda text, *values: messages.append(text % values))
    return messages


def write_files(files):
    for path, text in files.items():
        write_text_file(f"c/{path}", text)


def write_cuts(path, name, **supervision):
    write_text_file(f"c/download/{name}.wav", "")
    source = {"type": "file", "channels": [0], "source": f"download/{name}.wav"}
    span = {"id": name, "start": 0, "duration": 1}
    cut = span | {"recording": {"id": name, "sources": [source], "duration": 1}}
    write_text_file(path, json.dumps(cut | {"supervisions": [span | supervision] if supervision else []}))


def test_read_lhotse_subset_is_matched_within_the_file_name(logged_warnings):
    for subset in ("train-clean-100", "test-clean", "test-other"):
        write_cuts(f"c/data/fbank/librispeech_cuts_{subset}.jsonl", subset, text="x")
    write_cuts("c/data/fbank/musan_cuts.jsonl", "noise")
    assert read_fields("c/data/fbank", "id", subset="train-clean-100") == [("train-clean-100",)]
    assert read_fields("c/data/fbank", "id", subset="train") == [("train-clean-100",)]
    with pytest.raises(harken.UsageError, match="test-clean, test-other"):
        read_fields("c/data/fbank", subset="test")
    assert read_fields("c", "id") == [("test-clean",), ("test-other",), ("train-clean-100",)]
    assert logged_warnings == ["c/data/fbank/musan_cuts.jsonl: was skipped, because it has no supervisions"]


def test_read_libriheavy_text_comes_from_custom_texts():
    write_cuts("c/libriheavy_cuts_small.jsonl", "a", custom={"texts": ["One, two.", "ONE TWO"]})
    assert read_fields("c", subset="small") == [("a.wav", "One, two.")]


@pytest.mark.slow
def test_read_lhotse_speed_copies_are_skipped_with_one_message(speech, logged_warnings):
    import lhotse

    cut = lhotse.Recording.from_file(write("a.wav", speech[:16_000])).to_cut()
    cut.supervisions = [lhotse.SupervisionSegment("s", cut.recording_id, 0, 1, text="one")]
    cuts = lhotse.CutSet([cut])
    (cuts + cuts.perturb_speed(0.9) + cuts.perturb_speed(1.1)).to_file("cuts_train.jsonl.gz")
    assert read_fields("cuts_train.jsonl.gz") == [("a.wav", "one")]
    assert read_fields(".") == [("a.wav", "one")]
    assert logged_warnings == ["cuts_train.jsonl.gz: speed-perturbed copies of other cuts were skipped: 2"]


def test_read_spontaneous_speech_has_only_transcribed_rows(logged_warnings):
    header = "client_id\taudio_id\taudio_file\tduration_ms\tprompt\t"
    rows = "s\t1\t1.mp3\t900\tWhy?\taye weel\ttrain\ns\t2\t2.mp3\t900\tWhy?\t\tunassigned\n"
    write_files({f"audios/{number}.mp3": "" for number in (1, 2, 3)})
    write_files({"ss-corpus-sco.tsv": f"{header}transcription\tsplit\n{rows}", "ss-corpus-sco.qa-summary.json": "{}"})
    write_files({"ss-reported-audios-sco.tsv": f"{header}reason\ns\t3\t3.mp3\t900\tWhy?\tother\n"})
    assert read_fields("c") == [("1.mp3", "aye weel")]
    assert read_fields("c", "duration", subset="train") == [(0.9,)]
    assert read_fields("c", subset="untranscribed") == [("2.mp3", "")]
    assert len(logged_warnings) == 1
    assert "rows without a transcription were skipped: 1" in logged_warnings[0]


def test_read_openslr_53_has_texts_and_speakers():
    write_files({"utt_spk_text.tsv": "000020a912\t16cfb\tবাংলা দেশ\n", "data/00/000020a912.flac": "", "LICENSE": "x"})
    assert read_fields("c") == [("000020a912.flac", "বাংলা দেশ")]
    assert read_fields("c", "speaker") == [("16cfb",)]


@pytest.mark.parametrize("separator", ["\t", "\t\t"])
def test_read_openslr_line_index_has_texts(separator):
    write_files({"line_index.tsv": f"km_01{separator}one\nkm_02{separator}two\n", "wavs/km_02.wav": ""})
    _, utterance = harken.read_corpus("c")
    assert utterance.text == "two"


def test_read_fleurs_has_texts_and_splits():
    row = '7\t{}.wav\t"Hello," she said.\thello she said\th e l l o | s h e |\t16000\tFEMALE\n'
    write_files({"dev.tsv": row.format(1), "train.tsv": row.format(2) + row.format(3)})
    write_files({"audio/dev/1.wav": "", "audio/train/2.wav": "", "audio/train/3.wav": ""})
    assert read_fields("c") == [(f"{number}.wav", "hello she said") for number in (1, 2, 3)]
    assert read_fields("c", "id", subset="train") == [("2",), ("3",)]


@pytest.mark.parametrize("suffix", [".flac", ".opus"])
def test_read_mls_has_texts_and_speakers(suffix):
    for subset, speaker in (("dev", 10), ("train", 20)):
        write_files({f"{subset}/transcripts.txt": f"{speaker}_5_000000\tguten tag\n", f"{subset}/segments.txt": "x"})
        write_files({f"{subset}/audio/{speaker}/5/{speaker}_5_000000{suffix}": ""})
    assert read_fields("c", "text", "speaker") == [("guten tag", "10"), ("guten tag", "20")]
    assert read_fields("c", subset="dev") == [(f"10_5_000000{suffix}", "guten tag")]


def test_read_ljspeech_has_the_spoken_form():
    write_files({"metadata.csv": 'LJ001-0001|"In 1455, or so|"In fourteen fifty-five, or so\n'})
    write_files({"wavs/LJ001-0001.wav": ""})
    assert read_fields("c") == [("LJ001-0001.wav", '"In fourteen fifty-five, or so')]


def test_read_directory_sheet_with_unknown_columns_is_named(logged_warnings):
    write_files({"index.tsv": "a\tnorth\tone\tun\n", "a.wav": ""})
    assert read_fields("c") == [("a.wav", None)]
    assert len(logged_warnings) == 1
    assert logged_warnings[0].startswith(f"{Path('c/index.tsv')}: was skipped, because it has no header")
    assert read_errors("c", audio_column="1", text_column="3") == []
