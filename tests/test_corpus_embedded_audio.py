"""Audio inside Parquet files, as on Hugging Face, and inside Kaldi archives."""

import json
import os
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

import harken
from harken.corpus import embedded
from support.corpus_reading import read_errors, read_fields, write_text_file
from support.media import write

AUDIO_TYPE = pyarrow.struct([("bytes", pyarrow.binary()), ("path", pyarrow.string())])
CLIP_SAMPLES = 8000


@pytest.fixture
def clips(tmp_path, monkeypatch, speech):
    """Six different FLAC files' bytes."""
    monkeypatch.chdir(tmp_path)
    return [Path(write("clip.flac", get_samples(speech, index), "flac")).read_bytes() for index in range(6)]


def get_samples(speech, index):
    return speech[16_000 + index * CLIP_SAMPLES :][:CLIP_SAMPLES]


def write_shard(path, audio_files, names=None, features=None, row_group_size=2, **columns):
    names = names or [None] * len(audio_files)
    cells = [{"bytes": data, "path": name} for data, name in zip(audio_files, names, strict=True)]
    table = pyarrow.table({"audio": pyarrow.array(cells, AUDIO_TYPE), **columns})
    if features:
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(table, path, row_group_size=row_group_size, write_batch_size=1, use_dictionary=False)
    return path


@pytest.fixture
def dataset(clips):
    write_shard("d/data/test.clean-00000-of-00001.parquet", clips[:1], ["a.flac"], sentence=["a"])
    write_shard("d/data/train-00000-of-00002-9f3c.parquet", clips[1:4], sentence=["b", "a b", "b a"])
    write_shard("d/data/train-00001-of-00002-77ab.parquet", clips[4:], ["x.flac", "x.flac"], sentence=["a a", "b b"])
    return "d"


def test_read_parquet_shards_yield_each_rows_audio(dataset, speech):
    utterances = list(harken.read_corpus(dataset))
    assert [u.text for u in utterances] == ["a", "b", "a b", "b a", "a a", "b b"]
    assert len({u.id for u in utterances}) == 6
    assert utterances[0].id == "a"
    for index in (5, 3, 1, 2, 0, 4):
        recording = pickle.loads(pickle.dumps(utterances[index].recording()))
        np.testing.assert_allclose(recording.samples(), get_samples(speech, index), atol=1e-4)


def test_read_parquet_subset_selects_a_splits_shards(dataset):
    assert len(read_fields(dataset, subset="train")) == 5
    assert read_fields(dataset, "text", subset="test.clean") == [("a",)]
    with pytest.raises(harken.UsageError, match=r"it has test\.clean, train"):
        read_fields(dataset, subset="validation")


@pytest.mark.parametrize("name", ["{}/train/{:04}.parquet", "{}/train_{}.parquet", "{}/train-{:05}-of-00002.parquet"])
def test_read_parquet_subset_selects_a_configuration(clips, name):
    for language in ("de", "en"):
        for index in range(2):
            write_shard("d/" + name.format(language, index), clips[index : index + 1], text=[f"{language} {index}"])
    assert len(read_fields("d", subset="train")) == 4
    assert read_fields("d", "text", subset="en/train") == [("en 0",), ("en 1",)]


def test_read_parquet_shards_of_two_versions_are_ambiguous(clips):
    write_shard("d/train-00000-of-00001.parquet", clips[:1], text=["a"])
    write_shard("d/train-00000-of-00002.parquet", clips[:1], text=["a"])
    with pytest.raises(harken.InputError, match="several lists"):
        read_fields("d")


def test_read_parquet_damaged_shard_is_an_error(dataset):
    Path("d/data/test.clean-00000-of-00001.parquet").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(harken.InputError, match=r"test\.clean-00000-of-00001\.parquet: cannot be read as Parquet"):
        read_fields(dataset)


def test_read_parquet_row_without_bytes_uses_its_path(clips):
    shard = write_shard("list.parquet", [None, None], ["clip.flac", None], text=["a", "b"])
    utterance, error = harken.read_corpus(shard)
    assert utterance.audio == "clip.flac"
    assert str(error) == "list.parquet:2: the row has no audio file"


def test_read_parquet_fleurs_sentence_ids_and_class_labels(clips):
    columns = {"id": [7, 7], "num_samples": [1, 1], "transcription": ["a", "a"], "raw_transcription": ["A", "A"]}
    features = {"audio": {"_type": "Audio"}, "language": {"_type": "ClassLabel", "names": ["en", "th"]}}
    shard = write_shard("f.parquet", clips[:2], ["1.wav", "2.wav"], features, **columns, language=[1, 0])
    assert read_fields(shard, "id", "language") == [("1", "th"), ("2", "en")]


def test_read_parquet_times_cut_only_audio_that_is_not_cut_yet(clips, speech):
    long_file = Path(write("long.wav", speech[:64_000])).read_bytes()
    times = {"begin_time": [81.0, 0.2, 1.0], "end_time": [81.5, 0.7, 2.0]}
    shard = write_shard("ami.parquet", [*clips[:2], long_file], text=["a", "b", "c"], **times)
    assert read_fields(shard, "offset", "duration") == [(None, None), (None, None), (1, 1)]


def test_embedded_reference_changes_only_with_the_audio(clips):
    old_utterances = list(harken.read_corpus(write_shard("a.parquet", clips[:2], text=["a", "b"])))
    old_utterances[1].run()
    new_utterances = list(harken.read_corpus(write_shard("a.parquet", [clips[0], clips[2]], text=["a", "b"])))
    assert new_utterances[0].audio == old_utterances[0].audio
    assert new_utterances[1].audio != old_utterances[1].audio
    with pytest.raises(harken.InputError, match="has changed"):
        old_utterances[1].run()


def test_read_parquet_memory_does_not_grow_with_the_row_group(clips, monkeypatch):
    file_bytes = 250_000
    file_count = 160
    audio_files = [os.urandom(file_bytes) for _ in range(file_count)]
    shard = write_shard("big.parquet", audio_files, row_group_size=file_count, text=["a"] * file_count)
    monkeypatch.setattr(embedded, "_MAX_SKIPPED_BYTES", 4 * file_bytes)
    initial_arrow_bytes = pyarrow.total_allocated_bytes()
    arrow_bytes = []
    utterances = []
    tracemalloc.start()
    for utterance, expected in zip(harken.read_corpus(shard), audio_files, strict=True):
        assert utterance.run().read() == expected
        utterances.append(utterance)
        arrow_bytes.append(pyarrow.total_allocated_bytes() - initial_arrow_bytes)
    _, peak_python_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_python_bytes + max(arrow_bytes) < file_bytes * file_count / 2


@pytest.mark.parametrize(("output", "output_format"), [("out.jsonl", "jsonl"), ("out", "kaldi"), ("out", "lhotse")])
def test_convert_parquet_extracts_the_original_files(dataset, clips, output, output_format):
    for _ in range(2):
        assert harken.convert_corpus(dataset, output, to=output_format).problems == []
    audio_paths = [Path(audio) for (audio,) in read_fields(output, "audio")]
    assert sorted(path.read_bytes() for path in audio_paths) == sorted(clips)
    assert {path.suffix for path in audio_paths} == {".flac"}


def test_convert_edited_extracted_audio_is_kept(dataset, clips):
    harken.convert_corpus(dataset, "out.jsonl")
    audio_path = Path(read_fields("out.jsonl", "audio")[0][0])
    audio_path.write_bytes(clips[1])
    with pytest.raises(harken.InputError, match="--overwrite"):
        harken.convert_corpus(dataset, "out.jsonl")
    assert audio_path.read_bytes() == clips[1]
    harken.convert_corpus(dataset, "out.jsonl", overwrite=True)
    assert audio_path.read_bytes() == clips[0]


@pytest.mark.parametrize("quick", [False, True])
def test_check_parquet_measures_embedded_audio(dataset, quick):
    findings = harken.check_corpus(dataset, subset="train", quick=quick)
    assert findings.problems == []
    assert findings.durations == [0.5] * 5


def test_split_parquet_writes_readable_sets(dataset):
    harken.split_corpus(dataset, "sets")
    assert sum(len(read_fields(f"sets/{name}.jsonl")) for name in ("train", "dev", "test")) == 6


@pytest.mark.slow
def test_transcribe_parquet_resumes_and_its_output_is_a_corpus(dataset, tiny):
    first_run = harken.transcribe_files(dataset, model=tiny, output="out.jsonl")
    second_run = harken.transcribe_files(dataset, model=tiny, output="out.jsonl")
    assert (first_run.transcribed, first_run.errors) == (6, [])
    assert (second_run.transcribed, second_run.skipped) == (0, 6)
    assert read_fields("out.jsonl", "id", "audio") == read_fields(dataset, "id", "audio")
    assert harken.score_files(dataset, "out.jsonl").utterances == 6


@pytest.mark.slow
def test_train_parquet_trains_on_embedded_audio(clips, cli):
    write_shard("train/train-00000-of-00002.parquet", clips[:2], text=["a", "b"])
    write_shard("train/train-00001-of-00002.parquet", clips[2:4], text=["a b", "b a"])
    write_shard("dev.parquet", clips[4:], text=["a a", "b b"])
    settings = [f"--set={value}" for value in ("encoder.width=32", "encoder.layers=1", "channels=16", "steps=2")]
    corpora = ["--train=train", "--dev=dev.parquet"]
    status, _, messages = cli(
        "train", "conformer-ctc", "--size=tiny", "--device=cpu", *corpora, "-o", "model", *settings
    )
    assert status == 0, messages
    assert "step 2, epoch 2.0" in messages
    assert "missing" not in messages


def test_read_kaldi_archive_entries_are_decoded(clips, speech):
    wav_file = Path(write("a.wav", get_samples(speech, 0))).read_bytes()
    entries = {
        "a": wav_file,  # As Kaldi's wav-copy writes it.
        "b": b"AUDIO\x04" + len(clips[1]).to_bytes(4, "little") + clips[1],  # As kaldiio writes FLAC.
        "c": b"\0BFM \4\0\0\0\0",  # A feature matrix.
    }
    archive = b""
    lines = []
    for name, entry in entries.items():
        archive += f"{name} ".encode()
        lines.append(f"{name} /author/dump/raw/train/data_wav.ark:{len(archive)}\n")
        archive += entry
    write_text_file("dump/raw/train/wav.scp", "".join(lines))
    Path("dump/raw/train/data_wav.ark").write_bytes(archive)
    first, second, _ = harken.read_corpus("dump/raw/train")
    np.testing.assert_allclose(first.recording().samples(), get_samples(speech, 0), atol=1e-4)
    np.testing.assert_allclose(second.recording().samples(), get_samples(speech, 1), atol=1e-4)
    assert read_errors("dump/raw/train")[0].endswith("features and arrays cannot be read")
