"""STM, CTM and alternatives, against sclite."""

import random
import re
import shutil
import subprocess

import pytest

import harken

requires_sclite = pytest.mark.skipif(not shutil.which("sctk"), reason="sctk is not installed")


def count_errors(reference, hypothesis, **options):
    score = harken.score_files(reference, hypothesis, **options)
    return [score.reference_length, score.substitutions, score.deletions, score.insertions]


def run_sclite(reference, hypothesis):
    files = ["-r", reference, reference.suffix[1:], "-h", hypothesis, hypothesis.suffix[1:]]
    report = subprocess.check_output(["sctk", "sclite", *files, "-D", "-o", "rsum", "stdout"], text=True)
    _, length, _, *errors = map(int, re.findall(r"\d+", re.search(r"\| *Sum .*", report)[0])[:6])
    return [length, *errors]


def write_random_files(directory, seed, segment_count, segment_length, has_markup):
    rng = random.Random(seed)
    stm_lines, ctm_lines = [";; comment"], []
    vocabulary = [f"w{index}" for index in range(20)]
    for channel in "AB":
        for index in range(segment_count):
            start = index * (segment_length + 2)
            words = rng.choices(vocabulary, k=rng.randint(segment_length // 2, segment_length))
            spoken = [rng.choice(vocabulary) if rng.random() < 0.2 else word for word in words if rng.random() < 0.9]
            spoken += rng.choices(vocabulary, k=rng.randint(0, 2))
            ctm_lines += [f"call {channel} {start + i}.1 0.5 {word}" for i, word in enumerate(spoken)]
            forms = ["{}"] * 8 + ["({})", "{{ {} / w1 w2 }}", "{{ w3 / {} / @ }}"] if has_markup else ["{}"]
            text = " ".join(rng.choice(forms).format(word) for word in words)
            text = "IGNORE_TIME_SEGMENT_IN_SCORING" if index % 7 == 3 else text
            stm_lines.append(f"call {channel} s{channel} {start} {start + segment_length} <o,f0> {text}")
    (directory / "ref.stm").write_text("\n".join(stm_lines) + "\n")
    (directory / "hyp.ctm").write_text("\n".join(ctm_lines) + "\n")
    return directory / "ref.stm", directory / "hyp.ctm"


@requires_sclite
@pytest.mark.parametrize("has_markup", [False, True])
@pytest.mark.parametrize(("segment_count", "segment_length"), [(150, 8), (1, 500)])
def test_score_stm_against_ctm_equals_sclite(tmp_path, has_markup, segment_count, segment_length):
    files = write_random_files(tmp_path, 0, segment_count, segment_length, has_markup)
    assert count_errors(*files) == run_sclite(*files)


def test_score_ctm_in_another_order_has_no_errors(tmp_path):
    lines = ["call A 0 1 a\n", "call A 3 1 b\n", "call B 1 1 c\n", "call B 4 1 d\n"]
    (tmp_path / "ref.ctm").write_text("".join(lines))
    (tmp_path / "hyp.ctm").write_text("".join(reversed(lines)).replace(" A ", " 1 ").replace(" B ", " 2 "))
    assert count_errors(tmp_path / "ref.ctm", tmp_path / "hyp.ctm") == [4, 0, 0, 0]


@pytest.mark.parametrize(("words", "expected"), [("it gonna", [2, 0, 0, 0]), ("it going to", [3, 0, 0, 0])])
def test_score_ctm_alternatives_count_one_branch(tmp_path, words, expected):
    fields = ["0 1 it", "* * <ALT_BEGIN>", "1 1 gonna", "* * <ALT>", "1 .5 going", "1.5 .5 to", "* * <ALT_END>"]
    (tmp_path / "ref.ctm").write_text("".join(f"r A {line}\n" for line in fields))
    (tmp_path / "hyp.ctm").write_text("".join(f"r A {i} 1 {word}\n" for i, word in enumerate(words.split())))
    assert count_errors(tmp_path / "ref.ctm", tmp_path / "hyp.ctm") == expected


@pytest.mark.parametrize(("unit", "expected"), [("word", [2, 0, 0, 0]), ("char", [3, 0, 0, 0])])
def test_score_trn_empty_branch_is_not_counted(tmp_path, unit, expected):
    (tmp_path / "ref.trn").write_text("a { um / uh / @ } b (u1)\n")
    (tmp_path / "hyp.trn").write_text("a b (u1)\n")
    assert count_errors(tmp_path / "ref.trn", tmp_path / "hyp.trn", unit=unit) == expected


def test_score_stm_broken_lines_are_all_named(tmp_path):
    (tmp_path / "ref.stm").write_text("r 1 s x 2 a\nr 1 s 2 3 { a / b\n")
    with pytest.raises(harken.InputError, match=r"(?s)stm:1: the start 'x'.*stm:2: has a \{ without"):
        count_errors(tmp_path / "ref.stm", tmp_path / "ref.stm")
