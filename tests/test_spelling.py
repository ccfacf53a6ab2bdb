import pytest

import harken
from harken.options import TranscribeOptions
from harken.recognize.stages import Stages
from harken.recognize.transcript import spelled
from harken.text.segment import printed_words


def corrected(text, source, folder):
    words = [harken.Word(text[a:b], a / 20, b / 20, 1, spaced) for a, b, spaced in printed_words(text)]
    result = Stages(folder, "cpu").apply(words, TranscribeOptions(spelling=source), None)
    assert (result[0].start, result[-1].end) == (words[0].start, words[-1].end)
    return spelled(result)


@pytest.mark.parametrize(
    ("heard", "expected"),
    [
        ("The black hourse ran.", "The black horse ran."),
        ("WE BUILT A HOURSE, 1234", "WE BUILT A HOUSE, 1234"),
        ("the black house xylophone", "the black house xylophone"),
    ],
)
def test_context_chooses_and_known_words_stay(tmp_path, heard, expected):
    (tmp_path / "a.txt").write_text("the black horse ran\nwe built a house\n" * 30)
    harken.estimate_lm(tmp_path / "a.txt", tmp_path / "a.arpa")
    assert corrected(heard, tmp_path / "a.arpa", tmp_path) == expected


def test_a_thai_word_that_fell_into_pieces(tmp_path):
    assert corrected("เขาเรียนที่มหาวิทยาลัข", "tnc", tmp_path) == "เขาเรียนที่มหาวิทยาลัย"


@pytest.mark.parametrize("language", [None, "en", "iba"])
@pytest.mark.parametrize("text", ["Well, it's well-known!", "No... why?! 3.5, U.S. 5-6", "ka' a-'a n!ai rock'n'roll."])
def test_normalize_ascii_fast_path_matches_the_general_rules(text, language):
    assert f"{harken.normalize(text, language)} é" == harken.normalize(f"{text} é", language)
