"""Scores, against jiwer, sclite, exact statistics and published figures."""

import itertools
import json
import re
import shutil
import subprocess

import jiwer
import numpy as np
import pytest
from hypothesis import given, strategies as st

import harken
from harken.reports.score_text import aligned
from harken.scoring import statistics
from harken.scoring.alignment import steps

sentences = st.lists(st.sampled_from(["a", "b", "cat", "cot", "Dog", "é"]), max_size=12).map(" ".join)


@given(st.lists(st.tuples(sentences.filter(bool), sentences), min_size=1, max_size=8), st.booleans())
def test_totals_equal_jiwers(pairs, by_character):
    references, hypotheses = map(list, zip(*pairs, strict=True))
    ours = harken.score(references, hypotheses, normalize="none", unit="char" if by_character else "word")
    theirs = (jiwer.process_characters if by_character else jiwer.process_words)(references, hypotheses)
    for name in ("substitutions", "deletions", "insertions"):
        assert getattr(ours, name) == getattr(theirs, name)
    assert ours.error_rate == pytest.approx(100 * (theirs.cer if by_character else theirs.wer))


@given(sentences, sentences)
def test_an_alignment_spells_both_sides(reference, hypothesis):
    found = list(steps(reference.split(), hypothesis.split()))
    assert [" ".join(filter(None, side)) for side in zip(("", ""), *found, strict=True)] == [reference, hypothesis]
    assert sum(step.kind != "correct" for step in found) == harken.score([reference, "x"], [hypothesis, "x"]).errors


def test_long_documents_equal_jiwer():
    rng = np.random.default_rng(0)
    words = rng.integers(500, size=20_000)
    heard = np.where(rng.random(len(words)) < 0.2, 7, words)[rng.random(len(words)) > 0.05]
    texts = [" ".join(f"w{word}" for word in side) for side in (words, heard)]
    assert harken.score(*texts).error_rate == pytest.approx(100 * jiwer.wer(*texts))


@pytest.mark.parametrize(
    ("references", "hypotheses", "errors", "length"),
    [
        ("কাল", "কুল", 1, 1),
        ("ป่า", "ป้า", 1, 1),
        ("ท\u0e33", "ท\u0e4d\u0e32", 0, 1),
        ("যা\u09df", "যা\u09af\u09bc", 0, 1),
        (["", "yes"], ["thank you", "yes"], 2, 1),
        (["yes", "a b c d e f g h i"], ["no", "a b c d e f g h i"], 1, 10),
        ({"x": "a b", "y": "c d e", "z": "f"}, {"z": "f", "x": "a b"}, 3, 6),
        ("ผมไปโรงเรียน", "ผม ไป โรง พยาบาล", 1, 3),
        ("আমি <> যাই", "আমি যাই", 0, 2),
    ],
)
def test_hard_pairs(references, hypotheses, errors, length):
    score = harken.score(references, hypotheses)
    assert (score.errors, score.reference_length) == (errors, length)
    assert score.error_rate == 100 * errors / max(1, length)


def test_english_is_rewritten_only_when_it_is_named():
    assert harken.score("MISTER SMITH PAID TWENTY", "Mr. Smith paid 20.").errors == 2
    assert harken.score("MISTER SMITH PAID TWENTY", "Mr. Smith paid 20.", language="English").errors == 0


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ((["a"], ["a", "b"]), {}),
        (([], []), {}),
        (({"a": "b"}, ["b"]), {}),
        (([1], [2]), {}),
        (("a", "a"), {"unit": "syllable"}),
    ],
)
def test_wrong_calls(arguments, options):
    with pytest.raises(harken.UsageError):
        harken.score(*arguments, **options)


def test_the_interval_equals_a_plain_bootstraps():
    rng = np.random.default_rng(1)
    lengths = rng.integers(1, 30, 300)
    errors, picks = rng.binomial(lengths, rng.beta(1, 8, 300)), rng.integers(300, size=(20_000, 300))
    expected = np.percentile(100 * errors[picks].sum(1) / lengths[picks].sum(1), [2.5, 97.5])
    assert statistics.interval(errors.tolist(), lengths.tolist()) == pytest.approx(expected, abs=0.12)


@given(st.lists(st.integers(-3, 4), min_size=1, max_size=10))
def test_the_p_value_equals_enumeration(differences):
    totals = np.array(list(itertools.product([-1, 1], repeat=len(differences)))) @ differences
    assert statistics.run_permutation_test(differences, [5] * len(differences)).p_value == pytest.approx(
        np.mean(abs(totals) >= abs(sum(differences))), abs=0.02
    )


def test_alignments_line_up_in_thai():
    lines = list(aligned(list(steps(["ที่", "น้ำ", "ไป"], ["ทาง", "น้ำ", "มา", "ok"])), 80))
    cells = [re.sub("[\u0e31\u0e34-\u0e3a\u0e47-\u0e4e]", "", line) for line in lines]
    assert cells[0].index("น") == cells[1].index("น")
    assert cells[0].index("ไ") == cells[1].index("ok") == cells[2].rindex("S")


PUBLISHED = [
    ("test-clean.ref.tsv test-clean.rnnt.tsv", 1921, 52576),
    ("test-clean.ref.tsv test-clean.rnnt-lm.tsv", 1467, 52576),
    ("thai-cv70.csv --ref-column sentence_tok --hyp-column pred_sentence_tok --segmenter space", 2119, 15542),
    ("thai-cv70.csv --ref-column sentence_tok --hyp-column pred_sentence_tok_corrected --segmenter space", 2797, 15542),
    ("thai-cv70.csv --segmenter deepcut", 1454, 17836),
    ("thai-cv70.csv --unit char", 2031, 72200),
    ("thai-cv70.csv --segmenter newmm", 2078, 15496),
    ("thai-google.csv --ref-column sentence_tok --hyp-column pred_sentence_tok --segmenter space", 2131, 15542),
    ("thai-google.csv --unit char", 5312, 72200),
]


@pytest.mark.parametrize(("command", "errors", "length"), PUBLISHED)
def test_published_figures(cli, data, monkeypatch, command, errors, length):
    if "deepcut" in command:
        pytest.importorskip("lekcut")
    monkeypatch.chdir(data / "scoring")
    result = json.loads(cli("score", *command.split(), "--normalize", "none", "--json")[1])
    assert (result["errors"], result["reference_length"]) == (errors, length)


@pytest.mark.skipif(not shutil.which("sctk"), reason="sctk is not installed")
@pytest.mark.parametrize("system", ["rnnt", "rnnt-lm"])
def test_totals_equal_sclites(data, tmp_path, system):
    files = [tmp_path / "ref.trn", tmp_path / "hyp.trn"]
    for name, file in zip(("ref", system), files, strict=True):
        rows = (line.partition("\t") for line in (data / f"scoring/test-clean.{name}.tsv").read_text().splitlines())
        file.write_text("".join(f"{text} ({name})\n" for name, _, text in rows))
    command = ["sctk", "sclite", "-r", files[0], "trn", "-h", files[1], "trn", "-i", "rm", "-o", "dtl", "stdout"]
    report = subprocess.check_output(command, text=True)
    errors, length = (int(re.search(rf"{name} .*\( *(\d+)\)", report)[1]) for name in ("Total Error", r"Ref\. words"))
    ours = harken.score_files(*files, normalize="none")
    assert (ours.errors, ours.reference_length) == (errors, length)


@pytest.mark.parametrize("reference", ["", "...", ["", " "]])
def test_score_no_reference_words_raises(reference):
    with pytest.raises(harken.UsageError, match="no words"):
        harken.score(reference, ["thank you", ""] if isinstance(reference, list) else "thank you")


def test_score_series_are_paired_by_index():
    pandas = pytest.importorskip("pandas")
    references = pandas.Series(["a b", "c", "d"], index=[7, 8, 9])
    score = harken.score(references, pandas.Series(["c", None, "a b"], index=[8, 9, 7]))
    assert (score.errors, score.missing) == (1, ["9"])
    assert harken.score(references, ["a b", "c", "d"]).errors == 0
    with pytest.raises(harken.UsageError, match="share no ids"):
        harken.score(references, references.reset_index(drop=True))


@given(st.lists(st.tuples(st.integers(-1, 3), st.integers(0, 9)), min_size=1, max_size=14))
def test_permutation_test_interval_agrees_with_p_value(utterances):
    p_value, interval = statistics.run_permutation_test(*zip(*utterances, strict=True))
    if interval is not None:
        assert (p_value < 0.05) == (not interval[0] <= 0 <= interval[1])


def test_permutation_test_interval_is_near_the_bootstraps_on_a_large_sample():
    rng = np.random.default_rng(0)
    differences, lengths = rng.integers(-2, 4, 500).tolist(), rng.integers(5, 20, 500).tolist()
    expected = statistics.interval(differences, lengths)
    assert statistics.run_permutation_test(differences, lengths).interval == pytest.approx(expected, abs=0.15)
