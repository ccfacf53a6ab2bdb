"""Resolving audio paths: a moved corpus is found, and a missing file is never replaced by another."""

from pathlib import Path

import pytest

import harken
from support.corpus_reading import read_errors, read_fields, write_text_file


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_corpus(sheet_path, written_paths, audio_paths):
    for path in audio_paths:
        write_text_file(path, "")
    return write_text_file(sheet_path, "file,text\n" + "".join(f"{path},x\n" for path in written_paths))


def resolve_paths(corpus, **options):
    """Return each row's audio path, or None for a bad row."""
    rows = harken.read_corpus(corpus, **options)
    return [None if isinstance(row, harken.RowError) else Path(row.audio).as_posix() for row in rows]


@pytest.mark.parametrize(
    ("written_paths", "audio_paths", "expected"),
    [
        (["/x/s1/1.wav", "/x/s2/1.wav"], ["c/1.wav"], [None, None]),
        (["/x/s1/wav/1.wav", "/x/s2/wav/1.wav"], ["c/wav/1.wav"], [None, None]),
        (["D:\\s2\\1.wav", "1.wav"], ["c/1.wav"], [None, "c/1.wav"]),
        (["1.wav", "s1/1.wav"], ["c/s1/1.wav"], [None, "c/s1/1.wav"]),
        (["/x/s1/1.wav", "/x/s2/2.wav"], ["c/s1/1.wav", "c/2.wav"], ["c/s1/1.wav", None]),
        (["/x/s2/1.wav"], ["c/s1/1.wav"], [None]),
        (["/x/s1/1.wav", "/x/s2/2.wav"], ["c/1.wav", "c/2.wav"], ["c/1.wav", "c/2.wav"]),
        (["/x/s1/1.wav", "\\x\\s1\\1.wav"], ["c/1.wav"], ["c/1.wav", "c/1.wav"]),
    ],
)
def test_resolve_audio_two_paths_never_share_a_file(written_paths, audio_paths, expected):
    assert resolve_paths(write_corpus("c/list.csv", written_paths, audio_paths)) == expected


def test_resolve_audio_collision_names_the_other_path():
    errors = read_errors(write_corpus("c/list.csv", ["/x/s1/1.wav", "/x/s2/1.wav"], ["c/1.wav"]))
    assert errors[0].endswith("is not used for it, because /x/s2/1.wav also matches that file")


def test_resolve_audio_collision_across_manifests_is_an_error():
    write_corpus("c/test.csv", ["/x/test/1.wav"], ["c/1.wav"])
    write_corpus("c/train.csv", ["/x/train/1.wav"], [])
    assert resolve_paths("c").count("c/1.wav") == 1


@pytest.mark.parametrize("directory", ["top/thai/v2", "top/corpora/thai/v2"])
@pytest.mark.parametrize("written_path", ["audio/1.wav", "/x/audio/1.wav"])
def test_resolve_audio_unrelated_ancestor_is_not_used(directory, written_path):
    assert resolve_paths(write_corpus(f"{directory}/list.csv", [written_path], ["top/audio/1.wav"])) == [None]


def test_resolve_audio_unrelated_ancestor_is_suggested():
    sheet = write_corpus("top/thai/list.csv", ["audio/1.wav"], ["top/audio/1.wav", "top/thai/own.wav"])
    assert read_errors(sheet)[0].endswith("if paths start from top, pass that as --audio-dir")
    assert resolve_paths(sheet, audio_dir="top") == ["top/audio/1.wav"]


@pytest.mark.parametrize("directory", ["c/manifests", "c/data/train"])
@pytest.mark.parametrize("written_path", ["audio/1.wav", "/x/audio/1.wav"])
def test_resolve_audio_parent_of_metadata_directory_is_used(directory, written_path):
    assert resolve_paths(write_corpus(f"{directory}/list.csv", [written_path], ["c/audio/1.wav"])) == ["c/audio/1.wav"]


def test_resolve_audio_parent_of_directory_without_audio_is_used_and_named(cli):
    sheet = write_corpus("top/nemo/list.csv", ["audio/1.wav", "audio/2.wav"], ["top/audio/1.wav", "top/audio/2.wav"])
    _, _, messages = cli("data", "check", sheet, "--quick")
    assert messages.count("so top/audio/ is used") == 1
    assert resolve_paths(sheet) == ["top/audio/1.wav", "top/audio/2.wav"]


@pytest.mark.parametrize("directory", ["top/corpora/thai", "top/corpora/thai/v2"])
def test_resolve_audio_path_that_names_the_corpus_directory_is_used(directory):
    audio_path = "top/corpora/thai/wav/1.wav"
    assert resolve_paths(write_corpus(f"{directory}/list.csv", ["corpora/thai/wav/1.wav"], [audio_path])) == [
        audio_path
    ]


def test_resolve_audio_gap_is_not_filled_from_the_working_directory():
    sheet = write_corpus("c/list.csv", ["audio/1.wav", "audio/2.wav"], ["c/audio/1.wav", "audio/2.wav"])
    assert resolve_paths(sheet) == ["c/audio/1.wav", None]


@pytest.mark.parametrize("author_directory", ["/home/author/corpus/audio", "/export/wav16k", "audio"])
@pytest.mark.parametrize("speaker_directory", ["", "s1/"])
def test_read_kaldi_data_beside_audio_reads_each_row_once(author_directory, speaker_directory):
    for subset, name in (("test", "a"), ("train", "b")):
        write_text_file(f"c/audio/{speaker_directory}{name}.wav", "")
        write_text_file(f"c/data/{subset}/wav.scp", f"{name} {author_directory}/{speaker_directory}{name}.wav\n")
        write_text_file(f"c/data/{subset}/text", f"{name} text {name}\n")
    write_text_file("c/audio/unused.wav", "")
    expected = [("a.wav", "text a"), ("b.wav", "text b")]
    assert read_fields("c") == expected
    assert read_fields("c/data") == expected
    assert read_fields("c/data/train") == expected[1:]
    assert read_fields("c", subset="train") == expected[1:]


def test_read_kaldi_data_beside_transcribed_audio_skips_only_listed_recordings():
    for name in "ab":
        write_text_file(f"c/audio/{name}.wav", "")
        write_text_file(f"c/audio/{name}.txt", "beside")
    write_text_file("c/data/train/wav.scp", "a /x/audio/a.wav\n")
    write_text_file("c/data/train/text", "a listed\n")
    assert read_fields("c") == [("b.wav", "beside"), ("a.wav", "listed")]


def test_read_directory_manifest_beside_audio_reads_each_recording_once():
    write_corpus("c/v2/list.csv", ["../audio/a.wav"], ["c/audio/a.wav", "c/audio/unlisted.wav"])
    assert read_fields("c") == [("unlisted.wav", None), ("a.wav", "x")]
