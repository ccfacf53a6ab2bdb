import re
import shutil
import stat
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

import harken
from harken.models.punctuator import Punctuator
from harken.options import CorpusOptions, TranscribeOptions
from harken.recognize.stages import Stages
from harken.text.marks import choose_marks, marked_words
from harken.training.marked_text import read_marked
from support.text import make_bert, sentences
from support.training import read_files


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("punctuation")
    for seed, name in enumerate(["train", "dev"]):
        (folder / f"{name}.txt").write_text("\n".join(sentences(300, seed)))
    corpora, settings = (folder / "train.txt", folder / "dev.txt"), ["steps=80", "rate=5e-3", "precision=fp32"]
    return harken.train("punctuation", *corpora, folder / "out", init=make_bert(folder / "bert"), set=settings)


@pytest.fixture(scope="module")
def punctuator(trained):
    return Punctuator(trained.folder)


@pytest.mark.slow
def test_lines_of_any_length_get_their_marks_back(cli, trained):
    lines = [" ".join(sentences(400, 2)), "", *sentences(3, 3), "  "]
    Path("bare.txt").write_text("".join(re.sub("[।,?]", "", line) + "\n" for line in lines))
    assert cli("punctuate", "bare.txt", "-m", trained.folder)[:2] == (0, "".join(line + "\n" for line in lines))
    assert "F1 100.00" in list(trained.lines())[-1]


@given(st.lists(st.sampled_from([*"আমি খাই কি তবে কি? (তবে) Zoë 3.5 — ไปกิน 你好 😀 <s> [SEP]".split(), " ", "\t"])))
@pytest.mark.slow
def test_nothing_but_marks_is_added_and_only_once(punctuator, pieces):
    (once,) = punctuator.punctuate([line := "".join(pieces)])
    assert re.fullmatch("[।,?]?".join(map(re.escape, [*line, ""])), once)
    assert len(once.split()) == len(line.split()) and not re.search("[।,?]{2}", once)


@pytest.mark.slow
def test_the_stage_keeps_times_and_takes_a_dialects_own_model(trained, tmp_path, tiny, speech):
    shutil.copytree(trained.folder, tmp_path / "punctuation-Sylhet")
    words = [harken.Word(word, at, at + 1, 1) for at, word in enumerate("আমি খাই তুমি কি".split())]
    stages = Stages(tmp_path, "cpu")
    assert stages.apply(words, TranscribeOptions(), "dhaka") == words
    assert stages.apply(words, TranscribeOptions(punctuate="none"), "sylhet") == words
    marked = stages.apply(words, TranscribeOptions(), "sylhet")
    assert [(w.word, w.start) for w in marked] == [("আমি", 0), ("খাই।", 1), ("তুমি", 2), ("কি?", 3)]
    plain, marked = (harken.transcribe(speech, model=tiny, punctuate=each).text for each in (None, trained.folder))
    assert marked[-1] in "।?" and re.sub("[।,?]", "", marked) == plain


@pytest.mark.slow
def test_model_directory_has_no_text_or_path_and_one_file_mode(trained):
    files = read_files(trained.folder)
    assert [name for name, content in files.items() if str(Path(trained.folder).parent).encode() in content] == []
    assert not [name for name in files if name.endswith((".npy", "dev.json"))]
    assert len({stat.S_IMODE(Path(trained.folder, name).stat().st_mode) for name in files}) == 1


def test_marks_as_people_type_them():
    found = list(marked_words("ড. আমি যাই ।তুমি,কি “যাবে?” 1,000 হ্যাঁ! বেশ|"))
    assert [word for word, _ in found] == "ড আমি যাই তুমি কি যাবে 1,000 হ্যাঁ বেশ".split()
    written = choose_marks(after for _, after in found)
    assert "." not in written and written["!"] == "।" and set(written.values()) == set("।,?")
    assert choose_marks(after for _, after in marked_words("Mr. X came. Yes; so."))["!"] == "."


def test_a_file_of_tags_reads_as_its_text(tmp_path):
    (tmp_path / "a.tsv").write_text("\ufeffআমি\tO\r\nতবে\tCOMMA\r\n\r\nখাই\tPERIOD\r\n")
    assert read_marked(tmp_path / "a.tsv", CorpusOptions()) == [("আমি", ""), ("তবে", ","), ("খাই", "।")]


@pytest.mark.slow
def test_mistakes(cli, tiny, trained):
    Path("a.txt").write_text("no marks here\n")
    assert "is no punctuation model" in cli("punctuate", "a.txt", "-m", tiny)[2]
    status, _, messages = cli("train", "punctuation", "--train=a.txt", "--dev=a.txt", "-o=o", "--init", trained.folder)
    assert status == 1 and "a.txt: has no punctuation" in messages
