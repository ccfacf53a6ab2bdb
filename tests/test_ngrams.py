"""ARPA files, estimation, and the guide that searches consult."""

import gzip
import math
import os
import random
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

import harken
from harken.graphs.kneser_ney import write_estimate
from harken.graphs.ngram import END, START, UNKNOWN, read_arpa
from harken.kernels.search.guide import predict
from harken.search.guide import Guide
from harken.text.tokenizer import Tokenizer, sentence_piece

BYTES = Tokenizer({byte: f"<0x{byte:02X}>" for byte in range(256)}, sentence_piece)
sentences = st.lists(st.lists(st.sampled_from("abcde"), min_size=1, max_size=6), min_size=1, max_size=40)


def scores(ngram, words):
    ids, node, found = {word: i for i, word in enumerate(ngram.words)}, START + 1, []
    for word in [*(ids.get(word, UNKNOWN) for word in words), END]:
        score, node = predict(ngram.table, ngram.weights, node, word)
        found.append(score)
    return found


def estimated(tmp_path, text, order=3):
    write_estimate(map(str.split, text), order, tmp_path / "lm.arpa")
    return read_arpa(tmp_path / "lm.arpa")


@pytest.mark.parametrize("name", ["text/trigram.en.arpa", "an4/an4.lm", "estimated"])
def test_scores_equal_kenlms(data, tmp_path, name):
    kenlm, path = pytest.importorskip("kenlm"), data / name
    if name == "estimated":
        harken.estimate_lm(data / "text/librispeech.en.txt", path := tmp_path / "own.arpa", order=4)
    text, ours, chance = path.read_text(), read_arpa(path), random.Random(0)
    (tmp_path / "bare.arpa").write_text(text[text.rindex("\\data\\\n") :])
    theirs = kenlm.Model(str(tmp_path / "bare.arpa"))
    seen = [line.split("\t")[1].split() for line in text.splitlines() if "\t" in line and "<" not in line]
    for _ in range(300):
        words = [word for _ in range(4) for word in chance.choice([*chance.choices(seen, k=9), ["unheard"]])]
        expected = [score * math.log(10) for score, _, _ in theirs.full_scores(" ".join(words))]
        assert scores(ours, words) == pytest.approx(expected, abs=1e-4)


@given(sentences, st.integers(1, 5))
def test_estimated_probabilities_sum_to_one(tmp_path_factory, text, order):
    ngram = estimated(tmp_path_factory.getbasetemp(), map(" ".join, text), order)
    for node in range(len(ngram.weights)):
        chances = [math.exp(predict(ngram.table, ngram.weights, node, word)[0]) for word in range(len(ngram.words))]
        assert sum(chances) == pytest.approx(1, abs=1e-4)


def test_lower_orders_count_different_predecessors(tmp_path):
    ngram = estimated(tmp_path, ["san francisco"] * 9 + ["a cat", "the cat", "my cat"], 2)
    assert scores(ngram, ["unheard", "cat"])[1] > scores(ngram, ["unheard", "francisco"])[1]


def test_the_command_normalises_segments_and_reads_corpora(cli):
    Path("a.txt").write_text("Hello, World!\n\nฉันกินข้าว\n")
    Path("b.csv").write_text('audio;text\n1.wav;"hello, world"\n2.wav;ฉันกิน ข้าว\n')
    assert cli("lm", "a.txt", "-o", "a.arpa.gz")[0] == cli("lm", "b.csv", "-o", "b.arpa")[0] == 0
    assert gzip.decompress(Path("a.arpa.gz").read_bytes()) == Path("b.arpa").read_bytes()
    assert read_arpa(Path("a.arpa.gz")).words[3:5] == ["hello", "world"] and "ฉัน" in read_arpa(Path("b.arpa")).words
    Path("none.txt").write_text("...\n")
    assert "none.txt: holds no words" in cli("lm", "none.txt", "-o", "c.arpa")[2]
    assert cli("lm", "a.txt", "-o", "a.txt")[0] == 2


def test_a_context_or_a_mark_may_be_missing(tmp_path):
    lines = "\\data\\", "ngram 1=2", "ngram 3=1", "\\1-grams:", "-1 a -0.5", "-2 b\u00a0c", "\\3-grams:", "-0.1 a a a"
    (path := tmp_path / "odd.arpa").write_text("\r\n".join(lines))
    assert scores(read_arpa(path), ["a", "a", "a", "b\u00a0c"])[:4] == pytest.approx(
        [math.log(10) * score for score in (-1, -1.5, -0.1, -2.5)]
    )
    assert scores(read_arpa(path), ["unheard"])[0] == pytest.approx(-2 * math.log(10))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[: text.index("\\3-grams")], "is cut short"),
        (lambda text: "just words", "is no ARPA file"),
        (lambda text: text.replace("\ta b\t", "\ta z\t"), r"lm.arpa:\d+: has a word that is not"),
        (lambda text: text.replace("\ta b\t", "\ta b c d\t"), r"lm.arpa:\d+: is not an ARPA line"),
    ],
)
def test_a_broken_file_is_named(tmp_path, change, cause):
    estimated(tmp_path, ["a b c"])
    (path := tmp_path / "lm.arpa").write_text(change(path.read_text()))
    with pytest.raises(harken.InputError, match=cause):
        read_arpa(path)


@given(
    st.lists(st.sampled_from(["the", "then", "é", "cat", "th", "dog", "3.5"]), max_size=6),
    st.sampled_from([" ", ", ", "-"]),
)
def test_the_guide_scores_spelled_text_as_the_ngram_scores_words(tmp_path_factory, words, between):
    ngram = estimated(tmp_path_factory.getbasetemp(), ["the cat", "then the é", "cat cat 3.5"])
    guide = Guide(BYTES, 256, ngram).weighted(lm_scale=0.5, word_bonus=2, unknown_cost=3)
    unknown = sum(len(word) for word in words if word in ("th", "dog"))
    text = between.join(word.upper() for word in words) + "."
    assert guide.total(text.encode()) == pytest.approx(
        0.5 * sum(scores(ngram, words)) + 2 * len(words) - 3 * unknown, abs=1e-4
    )


def test_the_guide_finds_the_words_of_text_without_spaces(tmp_path):
    ngram = estimated(tmp_path, ["ตา กลม โต", "ตาก ลม หนาว", " ".join(map(str, range(99)))] * 3)
    guide = Guide(BYTES, 256, ngram).weighted(lm_scale=1, unknown_cost=3)
    for words in (["ตา", "กลม", "โต"], ["ตาก", "ลม", "หนาว"]):
        assert guide.total("".join(words).encode()) == pytest.approx(sum(scores(ngram, words)), abs=1e-4)


@pytest.mark.parametrize(
    ("text", "letters"),
    [
        ("Ann", 3),
        ("anna annex", 0),
        ("Joanne", 0),
        ("ann, ann's", 6),
        ("new new york", 7),
        ("New York City", 6 + 11 / 3),
        ("new york ci", 7),
        ("new ann", 3),
        ("ไปภูเก็ตกัน", 6),
        ("ถามAnnดู", 3),
        ("'Ann'।", 3),
        ("ÉCOLE।", 5),
        ("서울에", 2),
    ],
)
def test_only_whole_hotwords_earn_their_letters(text, letters):
    guide = Guide(BYTES, 256, None, ["ANN", "New York", "new-york city", "ภูเก็ต", "e\u0301cole", "서울"]).weighted(
        hotword_bonus=1
    )
    assert guide.total(text.encode()) == pytest.approx(letters)


def test_a_pipe_is_written_to_and_not_replaced(cli):
    Path("a.txt").write_text("hello world\n")
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        assert cli("lm", "a.txt", "-o", "pipe")[0] == 0 and Path("pipe").is_fifo() and "hello world" in pipe.read()


def test_estimate_lm_prose_with_column_names_is_text(tmp_path):
    (tmp_path / "a.txt").write_text("the train left\nIt takes images, audio, text, and video.\nfirst, sun, then rain\n")
    result = harken.estimate_lm(tmp_path / "a.txt", tmp_path / "a.arpa")
    assert (result.sentences, result.words) == (3, 14)


def test_estimate_lm_layout_lines_keeps_first_words(tmp_path):
    (tmp_path / "text").write_text("a b\nc d\n")
    assert harken.estimate_lm(tmp_path / "text", tmp_path / "a.arpa", layout="lines").words == 4
