"""The search for attention heads and what guides it, against enumeration."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

from harken.kernels.warping import warp
from harken.models.packing import Packing
from harken.models.transformer import AttentionHead, Decoding, TransformerConfig
from harken.search.attention import Decoded, Query, loop_end, search, without_stutter
from harken.search.hypothesis import Token
from harken.search.scorers import WithinScripts
from harken.text.scripts import respelled
from harken.text.tokenizer import Tokenizer, sentence_piece

END, LONGEST = 0, 4
BYTES = Tokenizer({byte: f"<0x{byte:02X}>" for byte in range(256)}, sentence_piece)


class EndsInTime:
    def start(self):
        return 1

    def adjust(self, state, logits):
        logits[1:] -= torch.inf if state == LONGEST else 0

    def advance(self, state, token):
        return state + 1


@pytest.mark.parametrize("seed", range(5))
@torch.inference_mode()
def test_a_wide_beam_finds_the_best_of_all_sequences(seed):
    torch.manual_seed(seed)
    head = AttentionHead(TransformerConfig(16, 2, 2, 20), 4, 10, [(1, 0)])
    head.embedding.normal_(), head.positions.normal_(), head.output.weight.normal_(0, 0.4)
    memory = head.remember(torch.randn(12, 16), Packing((5, 7)))

    def mean_score(tokens):
        fed = [1, 2, *tokens[:-1]]
        hidden = Decoding(head, memory, len(fed)).step(fed, [None, *range(len(fed) - 1)], Packing((0, len(fed))))
        return head.output(hidden)[1:].log_softmax(1)[range(len(tokens)), tokens][: LONGEST - 1].sum() / len(tokens)

    every = [[*tokens, END] for length in range(LONGEST) for tokens in itertools.product([1, 2, 3], repeat=length)]
    beside, wide = Query([3], END, 5, [EndsInTime()], beam=2), Query([1, 2], END, 7, [EndsInTime()], beam=64)
    found = search(head, memory, [beside, wide])[1]
    assert [token.id for token in found.tokens] == max(every, key=mean_score)[:-1]
    assert found.mean_log_probability == pytest.approx(float(max(map(mean_score, every))), abs=1e-5)


@given(st.integers(1, 4), st.integers(1, 6), st.integers(0, 99))
def test_warping_finds_the_best_of_all_paths(rows, columns, seed):
    gains = np.random.default_rng(seed).random((rows, columns), np.float32)
    paths = itertools.combinations_with_replacement(range(rows), columns)
    best = max(paths, key=lambda path: gains[path, range(columns)].sum())
    assert warp(gains).tolist() == np.searchsorted(best, range(rows)).tolist()


@pytest.mark.parametrize(
    "words",
    [
        "no , no , no , no , no , no !",
        "the cat and the dog and the hen and the fox and the ox " * 2,
        "the",
        "a b c " * 5,
    ],
)
def test_what_people_say_is_no_loop(words):
    assert loop_end([hash(word) for word in words.split()]) is None


def test_frequent_words_are_no_loop():
    assert loop_end([token for other in range(1, 200) for token in (0, other)]) is None


@given(st.integers(0, 30), st.integers(1, 40))
def test_a_loop_is_cut_after_its_first_round(before, period):
    tokens = [*range(100, 100 + before), *range(period)] + list(range(period)) * 60
    stop = next(count for count in range(1, len(tokens)) if loop_end(tokens[:count]))
    assert loop_end(tokens[:stop]) == before + period and stop <= before + 120


def test_only_a_result_that_never_ended_loses_its_repeats():
    tokens = [Token(token, 0, 0, 1) for token in (1, 1, 2, 3, 2, 3, 2, 3, 4)]
    assert without_stutter(Decoded(tokens, "ended", 0)).tokens == tokens
    assert [token.id for token in without_stutter(Decoded(tokens, "limit", 0)).tokens] == [1, 1, 2, 3, 4]


@pytest.mark.parametrize(("script", "letters"), [("Bengali", range(0x980, 0xA00)), ("Thai", range(0xE00, 0xE80))])
def test_any_choice_of_bytes_spells_whole_letters_of_the_script(script, letters):
    scorer, random, data = WithinScripts(BYTES, (script,)), torch.Generator().manual_seed(0), []
    state = scorer.start()
    while len(data) < 3000 or state:
        scorer.adjust(state, logits := torch.rand(256, generator=random))
        assert logits.max() >= 0
        data.append(int(logits.argmax()))
        state = scorer.advance(state, data[-1])
    found = {ord(character) for character in bytes(data).decode() if character.isalpha() and character > "ÿ"}
    assert len(found) > 10 and all(code in letters or chr(code) == "ʼ" for code in found)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("เราจะออก นอกเมือง", ["เรา", "จะ", "ออก", "นอกเมือง"]),
        ("你好，世界。 OK", ["你", "好，", "世", "界。", "OK"]),
        ("বিষয়টি জানানো হয়।", ["বিষয়টি", "জানানো", "হয়।"]),
    ],
)
def test_characters_split_across_byte_tokens(text, words):
    data = text.encode()
    found = list(BYTES.words([*data, 0xE0, 0xB8]))  # And half a character.
    assert [word.text for word in found] == words
    assert "".join(" " * word.spaced + word.text for word in found).strip() == text
    assert all(word.text.startswith(data[word.positions[0] : word.positions[-1] + 1].decode()) for word in found)


def test_a_neighbouring_script_is_respelled():
    assert respelled("पुलिसके जानानो विषय, OK। হয়", "Bengali") == "পুলিসকে জানানো বিষয, OK। হয়"
    assert respelled("पुलिस", "Thai") == "पुलिस"
