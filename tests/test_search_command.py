"""Searches, language models and hotwords as users call them."""

import json
import shutil
from pathlib import Path

import pytest

import harken
from harken.options import TranscribeOptions
from harken.search import sources
from support.media import SAMPLE, SAMPLE_TEXT
from support.tiny import make_checkpoint

RELEASED = Path(__file__).with_name("released") / "model-1"


@pytest.fixture
def lm(cli):
    Path("text.txt").write_text(f"{SAMPLE_TEXT}\nthe train was late\n")
    harken.estimate_lm("text.txt", "lm.arpa")
    return "lm.arpa"


def test_nbest_of_every_family_has_distinct_texts_and_additive_scores(family, lm, speech):
    hotword = "กา" if family.name.startswith(("wav2vec2", "xlsr")) else "a b"
    transcript = harken.transcribe(speech[:48_000], model=family, lm=lm, hotwords=[hotword], nbest=3)
    assert transcript.text
    assert transcript.nbest
    for found in transcript.nbest:
        assert 1 <= len({each.text for each in found.hypotheses}) == len(found.hypotheses) <= 3
        for each in found.hypotheses:
            assert each.lm < 0
            assert each.score == pytest.approx(each.acoustic + each.lm + each.hotwords, abs=1e-3)
    assert max(len(found.hypotheses) for found in transcript.nbest) > 1


@pytest.mark.published
@pytest.mark.parametrize("model", ["parakeet", "whisper", "wav2vec2"])
def test_hotwords_choose_among_spellings_and_invent_nothing(request, model, speech):
    recognizer, clip = request.getfixturevalue(model), speech[:32_000]
    plain = recognizer.transcribe(clip).text
    assert "morning" in plain.lower() and recognizer.transcribe(clip, hotwords=["Kubernetes", "zebra"]).text == plain
    assert recognizer.transcribe(clip, hotwords=["the morning train left the harbour", "train"]).text == plain
    longer = "the morning train left the station a few minutes late nobody on board seemed to mind because harbour"
    assert "because the sun" in recognizer.transcribe(speech[:120_000], hotwords=[longer]).text.lower()
    pushed = recognizer.transcribe(clip, hotwords=["Mourning train"], hotword_bonus=2, beam=30, nbest=5)
    best, hot = (found := pushed.nbest[0].hypotheses)[0], next(each for each in found if each.hotwords)
    assert harken.normalize(hot.text).startswith("the mourning train left the station")
    assert hot == best or (model == "whisper" and hot.score > best.score - 1)  # Whisper's make no profit.
    assert "MorNing" in recognizer.transcribe(clip, hotwords=["MorNing"]).text


def test_a_transducers_searches(lm, speech):
    """This model writes several tokens on a frame, which only the first search allows."""

    def heard(search, **options):
        return harken.transcribe(speech[32_000:56_000], model=RELEASED, search=search, lm=lm, **options).text

    assert heard("auto") == heard("beam") == "a few minutes late"
    assert heard("fast-beam") == heard("nbest") == heard("auto", rescore_lm=lm) == heard("beam", max_symbols=1) != ""


def test_graph_search_writes_only_known_words(cli, wav2vec2, lm, speech):
    Path("words.txt").write_text("the\nmourning\ntrain\nleft\nstation\n")
    assert wav2vec2.transcribe(speech[:32_000], lexicon="words.txt").text == "THE MOURNING TRAIN LEFT THE STATION"
    greedy, graph = (wav2vec2.transcribe(speech[:32_000], **o).words for o in ({}, dict(search="1best", lm=lm)))
    assert [word.start for word in graph] == pytest.approx([word.start for word in greedy], abs=0.05)


def test_hotword_files_as_people_type_them(tmp_path):
    lines = (
        "word,weight",
        " # Mine",
        "1. Anna",
        "- Bo; Cy",
        "PyTorch :3.0",
        '"Smith; John",2',
        "1,000 Islands",
        "Web 2.0",
    )
    (tmp_path / "a.txt").write_text("\n".join(lines))
    expected = "Anna", "Bo", "Cy", "PyTorch", "Smith; John", "1,000 Islands", "Web 2.0"
    assert sources.hotwords(sources.stamp(tmp_path / "a.txt")) == expected


def test_a_changed_file_is_read_again(cli, wav2vec2, speech):
    for text, expected in (("zebra", "MORNING"), ('\ufeff# Mine\r\nzebra;2\r\n\r\n"Mourning",2.5\r\n', "MOURNING")):
        Path("hot.txt").write_text(text)
        assert expected in wav2vec2.transcribe(speech[:32_000], hotwords="hot.txt", hotword_bonus=2, beam=30).text


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        (["--search=greedy", "--lm=lm.arpa"], 2, "greedy search takes no"),
        (["--search=fast-beam"], 2, "is for transducers"),
        (["--search=attention-decoder"], 2, "no attention decoder"),
        (["--lm-scale=2"], 2, "need --lm"),
        (["--search=beam", "--rescore-lm=lm.arpa"], 2, "is for the searches"),
        (["--nbest=3"], 2, "needs the format json"),
        (["--lm-scale=-1"], 2, "must be from 0 to 100"),
        (["--lm=gone.arpa"], 1, "gone.arpa: No such file"),
        (["--search=greedy", "--beam-size=4"], 2, "--beam-size has no effect in the greedy search"),
        (["--search=greedy", "--lm-scale=1"], 2, "--lm-scale has no effect"),
        (["--search=1best", "--beam-size=4"], 2, "--beam-size has no effect in the 1best search"),
        (["--search=1best", "--num-paths=4"], 2, "--num-paths has no effect"),
        (["--search=1best", "--max-contexts=4"], 2, "--max-contexts has no effect"),
        (["--search=beam", "--max-states=4"], 2, "--max-states has no effect"),
        (["--nbest-scale=1"], 2, "--nbest-scale has no effect"),
        (["--attention-scale=1"], 2, "--attention-scale has no effect"),
        (["--max-symbols=2"], 2, "--max-symbols has no effect"),
        (["--lm=text.txt"], 1, "harken lm makes one"),
    ],
)
def test_mistakes_are_named_once(cli, tiny, lm, options, status, cause):
    found, _, messages = cli("transcribe", SAMPLE, SAMPLE, "-m", tiny, *options)
    assert (found, messages.count(cause)) == (status, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam_size": 65}, "--beam-size must be at most 64 for Whisper, not 65"),
        ({"nbest": 65}, "--nbest must be at most 64 for Whisper, not 65"),
        ({"beam": 5}, "--beam has no effect"),
    ],
)
def test_whisper_rejects_search_options_that_it_cannot_apply(tmp_path, options, message):
    recognizer = harken.load(make_checkpoint("whisper", tmp_path), precision="fp32")
    recognizer.prepare(TranscribeOptions(beam_size=64))
    with pytest.raises(harken.UsageError, match=message):
        recognizer.prepare(TranscribeOptions(**options))


@pytest.mark.parametrize(
    ("options", "ending"),
    [
        ({"lm": "gone"}, "gone: No such file or directory (the file of --lm)"),
        ({"hotwords": "gone.txt"}, "gone.txt: No such file or directory (the file of --hotwords)"),
        ({"hotwords": "Anna"}, "--hotwords takes a file with one word or phrase a line, or in Python a list"),
    ],
)
def test_missing_search_file_error_names_its_option(tiny, speech, options, ending):
    with pytest.raises(harken.InputError) as error:
        harken.transcribe(speech, model=tiny, precision="fp32", **options)
    assert str(error.value).endswith(ending)


def test_the_oracle_takes_the_best_of_each_list(cli):
    lists = [
        {"hypotheses": [{"text": text} for text in texts]} for texts in (["a x", "b", "a b"], ["y d", "c", "c d z"])
    ]
    Path("a.jsonl").write_text(json.dumps({"id": "1", "text": "a b c d e", "pred_text": "a x y d", "nbest": lists}))
    assert [harken.score_files("a.jsonl", oracle=oracle).errors for oracle in (False, True)] == [3, 1]
    Path("b.jsonl").write_text(json.dumps({"id": "1", "text": "a", "pred_text": "a"}))
    assert "make one with --nbest" in cli("score", "b.jsonl", "--oracle")[2]


@pytest.mark.slow
def test_tuning_encodes_once_and_stores_what_scores_as_it_printed(cli, lm, monkeypatch):
    shutil.copytree(RELEASED, "model")
    row = {"audio_filepath": str(SAMPLE), "offset": 0, "duration": 3.5, "text": " ".join(SAMPLE_TEXT.split()[:10])}
    Path("dev.jsonl").write_text(json.dumps(row))
    clips, encode = [], harken.models.model.Model.encode
    monkeypatch.setattr(
        "harken.models.model.Model.encode", lambda self, batch: clips.extend(map(bytes, batch)) or encode(self, batch)
    )
    trials = json.loads(cli("tune", "dev.jsonl", "-m", "model", "--lm", lm, "--save", "--json")[1])["trials"]
    assert len(trials) == 36 and len(clips) == len(set(clips)) and "lm_scale" in trials[0]
    Path(lm).unlink()
    shutil.move("model", "moved")
    for options, expected in (([], trials[0]), (["--search=greedy"], next(t for t in trials if "search" in t))):
        cli("transcribe", "dev.jsonl", "-m", "moved", "-o", "heard.jsonl", *options)
        assert harken.score_files("heard.jsonl").error_rate == expected["error_rate"]
    assert harken.tune("dev.jsonl", model="moved", output="copy").trials[0][1] <= trials[0]["error_rate"]
    assert {"model.safetensors", "lm.arpa.gz", "search.json"} < {path.name for path in Path("copy").iterdir()}


def test_hotwords_recover_rare_words(parakeet, corpus, data):
    lists = {line.split("\t")[0]: line.split("\t") for line in (data / "librispeech-other/hotwords.tsv").open()}
    rows = [row for row in corpus("librispeech-other/test.jsonl") if json.loads(lists[row["id"]][2])]
    plain = parakeet.transcribe_many(row["path"] for row in rows)
    helped = (parakeet.transcribe(row["path"], hotwords=json.loads(lists[row["id"]][3])) for row in rows)
    before, after = (
        sum(
            word not in harken.normalize(transcript.text).split()
            for row, transcript in zip(rows, transcripts, strict=True)
            for word in json.loads(lists[row["id"]][2])
        )
        for transcripts in (plain, helped)
    )
    assert after <= 0.6 * before
