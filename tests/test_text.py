"""Normalisers and segmenters."""

import unicodedata

import pytest
from hypothesis import given, strategies as st

from harken import normalize, score
from harken.languages import CODES
from harken.options import Normalizer, choices
from harken.text import segment
from harken.text.folding import fold
from harken.text.guess import likeliest_language
from harken.text.normalize import NORMALIZERS, count_removed_characters, general


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("  “Don’t,” she said — 'twice'.", "don't she said twice"),
        ("It's $3.50, or 5%... at 10:30.", "it's $3.50 or 5% at 10:30"),
        ("Cafe\u0301 Straße İzmir ﬁne ＡＢＣ", "café straße izmir fine abc"),
        ("soft\u00adware zero\u200bwidth", "software zero width"),
        ("नमस्ते, दुनिया।", "नमस्ते दुनिया"),
        ("one <> two <unk> [noise] three", "one two three"),
        ("<s> YES </s>", "yes"),
        ("মা’র 'বই'", "মা'র বই"),
        ("\u0e40\u0e40มว", "แมว"),
        ("น\u0e4d\u0e49\u0e32 น\u0e49\u0e4d\u0e32 น\u0e33\u0e49", "น้ำ น้ำ น้ำ"),
        ("ท\u0e48\u0e35 น\u0e48\u0e31น", "ที่ นั่น"),
        ("เด็ก ๆ เล่นช้าๆๆ!", "เด็กเด็ก เล่นช้าช้าช้า"),
        ("ๆ ไป", "ไป"),
        ("\u0e31ไป iPhone", "ไป iphone"),
        ("আমি <> যা\u09af\u09bc, OK।", "আমি যা\u09df ok"),
        ("ক\u09c7\u09beন", "ক\u09cbন"),
    ],
)
def test_the_default_follows_the_script(text, expected):
    assert normalize(text) == expected


SPELLINGS = [
    "ma˥ ka' ta: ŋɛ=ku undang-undang",
    "ma˨˩˦ taː kʰa³⁵⁻⁵⁵ ma55-ka33 ꜜba ↓ba ta꞉",
    "ta:",
    "ta:ka niá:wen ta:: ta:=ku ka'-ka' ku= =ku",
    "'ana ma˥ ka'",
    "'ana ka' ta'",
    "ʻōlelo ꞌa ʼa kʼaʼ",
    "!xóõ ǂʼamkoe n!ai ||gana ju|'hoan",
    "'n mooi huis 's morgens foto's",
    "rock 'n' roll",
    "ein- und ausgang",
    "col·lecció",
    "s<um>ulat",
    "ג'ירפה צה\"ל ג׳ צה״ל בית־ספר שָׁלוֹם",
    "می\u200cخواهم كَتَبَ",
    "བོད་སྐད་ཡིག་",
    "σ' αγαπώ απ' το οδός",
    "সে বলল বাহ্",
    "মোৰ",
    "သူ၏",
]


@pytest.mark.parametrize("text", SPELLINGS)
def test_normalize_orthographic_symbols_are_kept(text):
    assert normalize(text) == text


@pytest.mark.parametrize("text", SPELLINGS)
def test_normalize_punctuation_around_orthographic_symbols_is_removed(text):
    assert normalize(f"“{text}”, ({text})?") == f"{text} {text}"


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        ("She said 'like this', and left.", None, "she said like this and left"),
        ("'The boys' toys,' he said", None, "the boys' toys he said"),
        ("``quoted'' text", None, "quoted text"),
        ("Er sagte: ‚gut‘.", None, "er sagte gut"),
        ("note: bring water", None, "note bring water"),
        ("Anna: Hallo", None, "anna hallo"),
        ("Она говорила: да", None, "она говорила да"),
        ("hän sanoi: 'hei' EU:n", "Finnish", "hän sanoi hei eu:n"),
        ("'ana ka' Pule: Ka", "yua", "'ana ka' pule: ka"),
        ("well - yes -- no--maybe -Hello 1990-1995", None, "well yes no maybe hello 1990 1995"),
        ("Hello!World, x = y", None, "hello world x y"),
        ("!Hola!", "es", "hola"),
        ("ΟΔΟΣ· ναι", None, "οδος ναι"),
        ("Ինչպե՞ս", None, "ինչպես"),
        ("ང་།", None, "ང"),
        ("мʼяч м’яч", None, "м'яч м'яч"),
        ("I\u0307ZMI\u0307R IŞIK", "tr", "izmir ışık"),
        ("aye [disfluency] weel [Unclear] [silence] [background noise] [ma˥]", None, "aye weel ma˥"),
    ],
)
def test_normalize_punctuation_and_markers_are_removed(text, language, expected):
    assert normalize(text, language) == expected


@pytest.mark.parametrize(
    ("reference", "hypothesis", "error_count"),
    [
        ("ma˥ ka'", "ma˩ ka", 2),
        ("ta: kʰa ma²", "ta kha ma2", 3),
        ("ŋɛ=ku", "ŋɛku", 1),
        ("kʼa ג׳ירפה", "k'a ג'ירפה", 0),
        ("He said: 'Hello, there!'", "he said hello there", 0),
    ],
)
def test_score_default_normalizer_counts_only_spelling(reference, hypothesis, error_count):
    assert score([reference], [hypothesis]).errors == error_count


def test_bengali_nfkc_other_scripts_keep_superscripts():
    assert NORMALIZERS["bengali-nfkc"]("kʰa² আমি") == "kʰa² আমি"


def test_count_removed_characters_punctuation_and_markers_are_counted():
    texts = ["Don’t, [noise] İz ﬁn น้ำ!", "ma˥ ka', 'like this'."]
    assert count_removed_characters(texts[:1]) == {",": 1, "!": 1, "[noise]": 1}
    assert count_removed_characters(texts) == {",": 2, "!": 1, "[noise]": 1, "'": 2, ".": 1}


def test_fold_tone_letters_distinguish_words():
    assert fold("Ma˥ ma˩") == "ma˥ ma˩"


def test_words_tibetan_tsheg_is_not_a_unit():
    assert segment.words("ང་ཡི", "grapheme") == ["ང་", "ཡི"]


def test_a_language_overrules_the_script():
    assert normalize("IŞIK", "tr") == "ışık"
    assert normalize("মোৰ", "as") == "মোৰ"
    assert normalize("three nine", "en") == "three nine"


def test_named_normalisers():
    assert set(choices(Normalizer)) == {"auto", *NORMALIZERS}
    assert NORMALIZERS["bengali-nfkc"]("যা\u09df") == "যা\u09af\u09bc"
    assert NORMALIZERS["english"]("Mr. Neil can’t pay twenty dollars") == "mister neil can not pay $20"


@given(st.text(st.characters(max_codepoint=0x2100, categories=("L", "M", "N", "P", "Zs"), exclude_characters="İ")))
def test_the_general_normaliser_keeps_every_mark(text):
    def marks(text):
        return sorted(c for c in unicodedata.normalize("NFD", text) if unicodedata.category(c)[0] == "M")

    assert marks(general(text)) == marks(text)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("ฉัน กินข้าว ที่ New York", ["ฉัน", "กินข้าว", "ที่", "New", "York"]),
        ("我爱 New York", ["我", "爱", "New", "York"]),
        ("আমি ভাত খাই", ["আমি", "ভাত", "খাই"]),
    ],
)
def test_words(text, words):
    assert segment.words(text, segment.choose_segmenter(text)) == words


def test_syllables():
    assert segment.syllables("ประเทศไทย", "newmm") == ["ประ", "เทศ", "ไทย"]
    assert segment.syllables("বিদ্যালয় ok", "space") == ["বি", "দ্যা", "ল", "য়", "ok"]


def test_deepcut_in_steps_equals_deepcut_at_once(monkeypatch):
    tokenize = pytest.importorskip("lekcut.deepcut").tokenize

    text = "เราจะออกนอกเมืองมากสุดในเดือนพฤษภาคมคุณสามารถรับทราบเมื่อข้อความนี้ถูกอ่านแล้ว" * 2
    monkeypatch.setattr(segment, "_DEEPCUT_STEP", 17)
    assert segment.words(text, "deepcut") == tokenize(text)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("ไปกินข้าว", "th"),
        ("Facebook এ আমি ভাত খাই তুমি জল খাও", "bn"),
        ("वह घर गया", "hi"),
        ("the cat and it", "en"),
        ("xq", None),
    ],
)
def test_the_language_that_whisper_is_told(text, code):
    assert likeliest_language(text, CODES) == code
