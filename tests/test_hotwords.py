"""Hotwords are written as typed or rejected by name, and word lists are read however they were saved."""

import bz2
import json
import lzma
import shutil
from pathlib import Path

import openai
import pytest

import harken
from harken.graphs.lexicon import read_lexicon
from harken.graphs.ngram import read_arpa
from harken.options import TranscribeOptions
from harken.search.hotwords import Alphabet, build_spellings, read_hotwords, restore_spellings
from harken.text.tokenizer import Tokenizer, sentence_piece
from support.checkpoints import KENLM_BINARY, THAI_ARPA
from support.media import SAMPLE
from support.serving import serving

RELEASED = Path(__file__).with_name("released")
ENGLISH = Tokenizer(dict(enumerate("▁abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.,")), sentence_piece)


def create_plan(model, **options):
    return harken.load(model, precision="fp32").prepare(TranscribeOptions()).plan(TranscribeOptions(**options))


@pytest.mark.parametrize(
    ("hotword", "decoded", "expected"),
    [
        ("PyTorch", "I like pytorch.", "I like PyTorch."),
        ("PyTorch Lightning", "Pytorch lightning works", "PyTorch lightning works"),
        ("Node.js", "We use Node JS, mostly", "We use Node.js, mostly"),
        ("U.S.", "in the U S. Then", "in the U.S. Then"),
        ("e-mail", "E mail me an e mail", "E-mail me an e-mail"),
        ("São Paulo", "to Sao Paulo, not Sao Tome", "to São Paulo, not Sao Tome"),
        ("à la carte", "A MEAL A LA CARTE", "A MEAL À LA CARTE"),
        ("Zoë", "ask Zoe", "ask Zoë"),
        ("Søren O'Neil", "Soren Oneil came", "Søren O'Neil came"),
        ("Straße", "Strasse", "Straße"),
        ("Good morning, all.", "good morning all of you", "good morning all of you"),
        ("Will", "Will will come", "Will will come"),
    ],
)
def test_restore_spellings_writes_hotword_as_typed(hotword, decoded, expected):
    alphabet, token_ids = Alphabet(ENGLISH), {piece: token for token, piece in ENGLISH.pieces.items()}
    matched_form = alphabet.simplify(hotword)
    assert alphabet.find_missing(matched_form) == ""
    decoded_words = list(ENGLISH.words([token_ids[character] for character in decoded.replace(" ", "▁")]))
    words = restore_spellings(decoded_words, build_spellings({hotword: matched_form}))
    assert " ".join(word.text for word in words) == expected
    assert (words[0].positions.start, words[-1].positions.stop) == (0, decoded_words[-1].positions.stop)


def test_transcribe_accented_hotword_is_written_as_typed(speech):
    options = {"model": RELEASED / "model-1", "precision": "fp32", "hotwords": ["few-minutes", "Late\u0301"]}
    assert harken.transcribe(speech[32_000:56_000], **options).text == "a few-minutes Laté"


@pytest.mark.parametrize(
    ("hotword", "missing"), [("C++", "+"), ("route 66", "6"), ("AT&T", "&"), ("Мир", "мир"), ("✅", "✅")]
)
def test_transcribe_unwritable_hotword_among_many_is_named(cli, tiny, hotword, missing):
    Path("hotwords.txt").write_text("\n".join(["Anna"] * 500 + [hotword] + ["Bo"] * 500), "utf-8")
    status, output, messages = cli(
        "transcribe", SAMPLE, SAMPLE, "-m", tiny, "--precision=fp32", "--hotwords=hotwords.txt"
    )
    assert (status, output) == (2, "")
    assert messages.count(f"cannot write the hotword {hotword!r} (its vocabulary lacks {missing!r});") == 1


def test_server_unwritable_keyword_is_a_bad_request_that_names_it(tiny):
    with serving(harken.load(tiny, precision="fp32")) as service:
        client = openai.OpenAI(base_url=f"{service.url}/v1", api_key="unused", max_retries=0)
        with pytest.raises(openai.BadRequestError, match=r"cannot write the hotword 'C\+\+'"):
            client.audio.transcriptions.create(file=SAMPLE, model="whisper-1", keywords=["Anna", "C++"])


def test_alphabet_with_byte_tokens_writes_anything():
    alphabet = Alphabet(Tokenizer({byte: f"<0x{byte:02X}>" for byte in range(256)}, sentence_piece))
    assert [alphabet.find_missing(text) for text in ("C++", "กา", "Zoë 66")] == ["", "", ""]
    assert alphabet.simplify("Zoë's Straße") == "Zoë's Straße"


def test_plan_with_fallback_leaves_other_scripts_to_it_but_rejects_symbols(tiny):
    planner = harken.load(tiny, precision="fp32").prepare(TranscribeOptions()).plan
    planner.has_fallback = True
    assert not planner(TranscribeOptions(hotwords=["กา", "anna"])).guide.is_empty
    with pytest.raises(harken.UsageError, match=r"the hotword 'C\+\+' \(its vocabulary lacks '\+'\);"):
        planner(TranscribeOptions(hotwords=["กา", "C++"]))


def test_plan_for_phones_rejects_hotword_outside_the_lexicon():
    with pytest.raises(harken.UsageError, match=r"'few zebras' \(its lexicon lacks 'zebras'\)"):
        create_plan(RELEASED / "model-2", hotwords=["few zebras"])


def test_plan_skips_unwritable_stored_hotword_with_a_warning(tiny, tmp_path, caplog):
    directory = shutil.copytree(tiny, tmp_path / "model")
    (directory / "names.txt").write_text("C++\nPyTorch\n")
    (directory / "search.json").write_text(json.dumps({"format_version": 1, "hotwords": "names.txt"}))
    assert list(create_plan(directory).spellings) == ["pytorch"]
    assert "cannot write the hotword 'C++'" in caplog.text


def test_read_stored_rejects_a_file_outside_the_model(tiny, tmp_path):
    directory = shutil.copytree(tiny, tmp_path / "model")
    (directory / "search.json").write_text(json.dumps({"format_version": 1, "hotwords": "../names.txt"}))
    with pytest.raises(harken.ModelError, match="must be the name of a file in the same directory"):
        create_plan(directory)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "Anna\nNew York\n"),
        ("a.txt", "Hotwords:\nAnna\nNew York\n"),
        ("a.txt", "term\tnote\nAnna\ta colleague\nNew York\ta city\n"),
        ("a.txt", "Hotwords for March 2027\nAnna\nNew York\n"),
        ("a.csv", "Our team\nword\nAnna\nNew York\n"),
        ("a.csv", "Name\nAnna\nNew York\n"),
        ("a.csv", "My list\n\nKeywords\nAnna\nNew York\n"),
        ("a.csv", "My list,\n,\nAnna,2\nNew York,1e0\n"),
        ("a.csv", "My list,\n,\nPhrase,Boost\nAnna,n/a\nNew York,2\nTotal,2\n"),
        ("a.csv", 'sep=;\nid;category;Product name\n1;person;Anna\n2;city;"New\nYork"\n;;\n'),
        ("a.csv", "Nimi;Paino\nAnna;2\nNew York;1,5\n"),
        ("a.csv", "1,Anna\n2,New York\n"),
    ],
)
def test_read_hotwords_ignores_title_header_and_other_columns(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert read_hotwords(tmp_path / name) == ("Anna", "New York")


@pytest.mark.parametrize(
    ("name", "text"), [("a.txt", "Word\nAnna\n"), ("a.csv", "Word,2\nAnna,3\n"), ("a.txt", "Word\n\nAnna,3\n")]
)
def test_read_hotwords_keeps_an_entry_that_resembles_a_header(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert read_hotwords(tmp_path / name) == ("Word", "Anna")


@pytest.mark.parametrize("entries", [("Excel", "Word", "Teams"), ("Microsoft Word", "Teams")])
def test_read_hotwords_keeps_product_names_in_one_column(tmp_path, entries):
    (tmp_path / "a.csv").write_text("\n".join(entries))
    assert read_hotwords(tmp_path / "a.csv") == entries


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "word pronunciation\nword W ER D\nnew york\tN Y\n"),
        ("a.txt", "Word\tPhones\nword\tW ER D\nnew york\tN Y\n"),
        ("a.csv", "word,W ER D\nnew york,N Y\n"),
        ("a.csv", "My lexicon,\n,\nword,W ER D\nnew york,N Y\n"),
        ("a.csv", "My lexicon,\nWord,Pronunciation\nword,W ER D\nnew york,N Y\n"),
        ("a.csv", "IPA;Note;Headword\nW ER D;a noun;word\nN Y;;new york\n"),
        ("a.csv", "Wort,Aussprache\nword,W ER D\nnew york,N Y\n"),
    ],
)
def test_read_lexicon_ignores_title_header_and_other_columns(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert read_lexicon(tmp_path / name) == {"word": ["W ER D"], "new york": ["N Y"]}


@pytest.mark.parametrize(
    ("name", "compress"), [("a.arpa.xz", lzma.compress), ("a.arpa.bz2", bz2.compress), ("a.bin", bytes)]
)
def test_read_arpa_goes_by_content(tmp_path, name, compress):
    (tmp_path / name).write_bytes(compress(THAI_ARPA.encode()))
    assert read_arpa(tmp_path / name).words == ["<unk>", "<s>", "</s>", "กา"]


@pytest.mark.parametrize("name", ["a.kenlm", "a.arpa", "lm"])
def test_read_arpa_names_a_kenlm_binary(tmp_path, name):
    (tmp_path / name).write_bytes(KENLM_BINARY)
    with pytest.raises(harken.InputError, match="KenLM's binary files cannot be read"):
        read_arpa(tmp_path / name)


def test_read_arpa_rejects_nemo_token_ids(tmp_path):
    unigrams = "".join(f"-1\t{chr(100 + token)}\n" for token in range(128))
    (tmp_path / "a.arpa").write_text(f"\\data\\\nngram 1=128\n\n\\1-grams:\n{unigrams}\n\\end\\\n", "utf-8")
    with pytest.raises(harken.InputError, match="NeMo's token ids"):
        read_arpa(tmp_path / "a.arpa")


def test_plan_warns_of_a_language_model_in_another_script(tiny, tmp_path, caplog):
    (tmp_path / "a.arpa").write_text(THAI_ARPA, "utf-8")
    create_plan(tiny, lm=tmp_path / "a.arpa")
    assert "cannot write most of its words, such as 'กา'" in caplog.text
