"""`harken data check`, `convert` and `split`."""

import json
import random
from pathlib import Path

import lhotse
import numpy as np
import pytest
from hypothesis import given, strategies as st

import harken
from harken.corpus.assignment import SPLITS, Item, assign
from harken.options import SplitOptions
from support.media import silence, write


def manifest(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_check_finds_every_kind_of_bad_row(cli, speech):
    for number in range(8):
        write(f"{number}.wav", speech[number * 16_000 :][:32_000])
    write("copy.flac", speech[:32_000], "flac")
    write("mute.wav", silence(2))
    Path("text.wav").write_text("not audio " * 99)
    Path("7.wav").write_bytes(Path("7.wav").read_bytes()[:40_044])
    rows = [
        ("0.wav", "ab <> ab", None, None),
        ("1.wav", " ", None, "empty text"),
        ("2.wav", "<>", None, "placeholder text"),
        ("3.wav", "..", None, "placeholder text"),
        ("4.wav", "word " * 40, None, "text too long"),
        ("5.wav", "ab", 20, "wrong duration"),
        ("6.wav", "??? ?? 5", None, "garbled text"),
        ("7.wav", "ab", None, "damaged audio"),
        ("copy.flac", "ab", None, "duplicate audio"),
        ("mute.wav", "ab", None, "silent audio"),
        ("gone.wav", "ab", None, "missing audio"),
        ("text.wav", "<b>", None, "unreadable audio"),
    ]
    fields = ({"file": f, "text": t, "duration": d, "speaker": f[0] < "4", "district": "<x>"} for f, t, d, _ in rows)
    status, output, _ = cli("data", "check", manifest("m.jsonl", fields), "--json", "--report", "r.html")
    result = json.loads(output)
    assert status == 1
    assert [(p["line"], p["kind"]) for p in result["problems"]] == [(n, row[3]) for n, row in enumerate(rows, 1)][1:]
    assert result["hours"] * 3600 == pytest.approx(19.25, abs=0.01)
    assert (result["utterances"], len(result["speakers"]), result["characters"]["w"]) == (10, 2, 40)
    page = Path("r.html").read_text("utf-8")
    assert "&lt;x&gt;" in page
    assert "<x>" not in page
    assert page.count("<audio") == 9
    assert "m.jsonl:11: the audio file gone.wav is missing\n" in cli("data", "check", "m.jsonl", "--quick")[1]


def test_a_real_corpus_is_clean(cli, data, corpus):
    status, output, _ = cli("data", "check", data / "librispeech-other", "--json")
    seconds = sum(row["duration"] for row in corpus("librispeech-other/test.jsonl"))
    assert (status, json.loads(output)["hours"]) == (0, pytest.approx(seconds / 3600, rel=1e-3))


@pytest.fixture
def rows(cli, speech):
    write("my audio/long.wav", speech[:80_000], rate=8000)
    write("my audio/pair.flac", speech[:32_000, None] * [1, 0.5], "flac")
    write("my audio/short.mp3", speech[:20_000], "libmp3lame", 44100)
    return [
        {
            "id": "z",
            "audio_filepath": "my audio/long.wav",
            "offset": 1,
            "duration": 1.5,
            "text": "Hi,  <> น้ำ",
            "speaker": "a",
        },
        {"id": "y", "audio_filepath": "my audio/long.wav", "offset": 3, "duration": 2, "text": "=1", "speaker": "a-b"},
        {"id": "x", "audio_filepath": "my audio/pair.flac", "text": "", "speaker": "b", "dialect": "north", "age": 7},
        {"id": "w", "audio_filepath": "my audio/short.mp3", "text": "four", "speaker": "a", "language": "en"},
    ]


def summary(corpus):
    return sorted(
        (u.text, Path(u.audio).resolve(), sum(map(len, u.recording().blocks())) // 1600, u.dialect, u.language)
        for u in harken.read_corpus(corpus)
    )


@pytest.mark.parametrize(
    "output", [["out.jsonl"], ["deep/out.jsonl.gz"], ["out", "--to", "kaldi"], ["out", "--to", "lhotse"]]
)
def test_what_convert_writes_reads_back(cli, rows, output):
    assert cli("data", "convert", manifest("m.jsonl", rows), "-o", *output)[0] == 0
    assert summary(output[0]) == summary("m.jsonl")


def test_convert_keeps_other_fields_and_never_overwrites_its_input(cli, rows):
    cli("data", "convert", manifest("m.jsonl", rows[2:3]), "-o", "out.jsonl")
    assert json.loads(Path("out.jsonl").read_text()) == rows[2] | {"duration": 2}
    Path("out.jsonl").rename("train.jsonl")
    Path("m.jsonl").unlink()
    for corpus in ("train.jsonl", "."):
        assert cli("data", "convert", corpus, "-o", "train.jsonl")[0] == cli("data", "split", corpus, "-o", ".")[0] == 2


def test_lhotse_reads_what_convert_writes(rows, speech):
    harken.convert_corpus(manifest("m.jsonl", rows), "out", to="lhotse")
    recordings, supervisions, cuts = (
        lhotse.load_manifest(f"out/{n}.jsonl.gz") for n in ("recordings", "supervisions", "cuts")
    )
    lhotse.validate_recordings_and_supervisions(recordings, supervisions, read_data=True)
    lhotse.validate(cuts, read_data=True)
    assert [cut.supervisions[0].text for cut in cuts] == [row["text"] for row in rows]
    assert [cut.load_audio().shape for cut in cuts][:3] == [(1, 12_000), (1, 16_000), (2, 32_000)]
    assert supervisions["x"].custom == {"dialect": "north", "age": 7}


@pytest.mark.slow
def test_kaldi_files_are_sorted_both_ways_and_lhotse_reads_them(rows):
    harken.convert_corpus(manifest("m.jsonl", rows[:2] + rows[3:]), "out", to="kaldi")
    pairs = [line.split() for line in Path("out/utt2spk").read_text().splitlines()]
    assert pairs == sorted(pairs) == sorted(pairs, key=lambda pair: pair[::-1])
    _, supervisions, _ = lhotse.load_kaldi_data_dir("out", 8000)
    assert {(s.start, s.duration) for s in supervisions} > {(1, 1.5), (3, 2)}


def test_what_lhotse_writes_is_read(rows, speech):
    recording = lhotse.Recording.from_file("my audio/pair.flac")
    supervision = lhotse.SupervisionSegment("s", recording.id, 0.75, 0.5, channel=1, text="hi", speaker="a")
    recordings, supervisions = lhotse.RecordingSet([recording]), lhotse.SupervisionSet([supervision])
    recordings.to_file("talk_recordings_dev.jsonl.gz")
    supervisions.to_file("talk_supervisions_dev.jsonl.gz")
    (cut,) = lhotse.CutSet.from_manifests(recordings, supervisions)
    lhotse.CutSet([cut.truncate(offset=0.5, duration=1)]).to_file("part.json")
    for corpus in (".", "talk_recordings_dev.jsonl.gz", "part.json"):
        (utterance,) = harken.read_corpus(corpus)
        assert (utterance.text, utterance.speaker) == ("hi", "a")
        np.testing.assert_allclose(
            np.concatenate([*utterance.recording().blocks()])[:, 0], speech[12_000:20_000] / 2, atol=1e-4
        )


def shares(items, names):
    return {
        name: sum(i.seconds for i, n in zip(items, names, strict=True) if n == name) / sum(i.seconds for i in items)
        for name in SPLITS
    }


def overlap(items, names, attribute):
    a, b, c = ({getattr(i, attribute) for i, n in zip(items, names, strict=True) if n == name} for name in SPLITS)
    return len(a & b | a & c | b & c)


@given(st.integers(12, 80), st.integers(300, 5000), st.integers(0, 99))
def test_split_leaks_nothing_from_a_crowd_of_readers(speakers, sentences, seed):
    rng = random.Random(seed)
    items = [
        Item(rng.uniform(2, 8), s, rng.randrange(sentences))
        for s in range(speakers)
        for _ in range(rng.randint(20, 60))
    ]
    names = assign(items, SplitOptions(seed=seed))
    assert overlap(items, names, "speaker") == overlap(items, names, "sentence") == 0
    assert shares(items, names)["train"] > 0.5 and min(shares(items, names).values()) > 0.005


@pytest.mark.parametrize(
    ("speakers", "sentences", "shared"),
    [(10, 400, (0, 0)), (6, 10, (0, 10)), (1, None, (1, 0)), (1, 1, (1, 1))],
)
def test_split_gives_way_only_as_far_as_it_must(speakers, sentences, shared):
    items = [Item(1, s, n % sentences if sentences else (s, n)) for s in range(speakers) for n in range(400)]
    names = assign(items, SplitOptions())
    assert (overlap(items, names, "speaker"), overlap(items, names, "sentence")) == shared
    assert shares(items, names)["train"] > 0.5 and all(shares(items, names).values())


def test_assign_two_speakers_overlap_only_between_dev_and_test():
    items = [Item(1, speaker, (speaker, index)) for speaker in range(2) for index in range(400)]
    assert shares(items, assign(items, SplitOptions())) == {"train": 0.5, "dev": 0.25, "test": 0.25}


def test_assign_three_speakers_gives_each_set_one():
    items = [Item(1, speaker, (speaker, index)) for speaker in range(3) for index in range(400)]
    names = assign(items, SplitOptions())
    assert overlap(items, names, "speaker") == 0
    assert set(names) == set(SPLITS)


@given(st.lists(st.integers(3, 12), min_size=1, max_size=6), st.integers(0, 99), st.booleans())
def test_assign_three_speakers_per_dialect_covers_every_set(speaker_counts, seed, has_common_prompts):
    rng = random.Random(seed)
    items = [
        Item(rng.uniform(1, 9), (dialect, speaker), index if has_common_prompts else rng.random(), f"d{dialect}")
        for dialect, speaker_count in enumerate(speaker_counts)
        for speaker in range(speaker_count)
        for index in range(rng.randint(1, 60))
    ]
    names = assign(items, SplitOptions(seed=seed))
    covered = {(item.dialect, name) for item, name in zip(items, names, strict=True) if name in SPLITS}
    assert len(covered) == 3 * len(speaker_counts)
    assert overlap(items, names, "speaker") == 0


def test_assign_audio_shared_by_all_speakers_leaves_copies_unused():
    items = [Item(1, speaker, (speaker, i), audio=None if i else "jingle") for speaker in range(10) for i in range(10)]
    names = assign(items, SplitOptions())
    assert overlap(items, names, "speaker") == 0
    assert {name for item, name in zip(items, names, strict=True) if item.audio} == {"test", "unused"}
    assert names.count("unused") == 9


def test_split_puts_every_dialect_in_every_set():
    items = [Item(1, (d, s), (d, s, n), d) for d in "abcde" for s in range(8) for n in range(10)]
    names = assign(items, SplitOptions())
    assert len(set(zip(names, (item.dialect for item in items), strict=True))) == 15


def test_split_command(cli, speech):
    write("a.wav", np.resize(speech, 100 * 16_000))
    rows = [
        {
            "id": f"{s}-{n}",
            "audio_filepath": "a.wav",
            "offset": 10 * s + n,
            "duration": 1,
            "speaker": s,
            "text": f"own {s} {n}" if n else ["ท\u0e33", "ท\u0e4d\u0e32!"][s % 2],
        }
        for s in range(10)
        for n in range(10)
    ]

    def split(*options):
        status, output, _ = cli("data", "split", manifest("m.jsonl", rows), "-o", "out", "--json", *options)
        assert status == 0
        return json.loads(output), {
            path.stem: [u.id for u in harken.read_corpus(path)]
            for path in Path("out").glob("*.jsonl")
            if path.stat().st_size
        }

    report, sets = split()
    assert {name: len(ids) for name, ids in sets.items()} == {"train": 80, "dev": 9, "test": 9, "unused": 2}
    assert (report["shared_speakers"], report["shared_sentences"]) == (0, 0)
    assert split()[1] == sets != split("--seed", "1", "--overwrite")[1]
    report, sets = split("--share-sentences", "--overwrite")
    assert report["shared_sentences"] == 1 and "unused" not in sets


def test_a_split_inside_the_corpus_does_not_double_it(cli, speech):
    for number in range(5):
        write(f"c/wav/{number}.wav", speech[16_000 * (number + 1) :][:1600])
        Path(f"c/wav/{number}.txt").write_text(f"text {number}")
    status, output, _ = cli("data", "split", "c", "-o", "c/splits")
    assert status == 0 and "may share voices" in output and "0 speakers" not in output
    status, _, messages = cli("data", "convert", "c", "-o", "all.jsonl")
    assert (status, messages.count("is also in"), len(list(harken.read_corpus("all.jsonl")))) == (1, 5, 5)


def test_a_kaldi_directory_named_by_its_segments_is_not_overwritten(cli, rows):
    cli("data", "convert", manifest("m.jsonl", rows), "-o", "k", "--to", "kaldi")
    status, _, messages = cli("data", "convert", "k/segments", "-o", "k", "--to", "kaldi")
    assert status == 2 and "would be overwritten" in messages
