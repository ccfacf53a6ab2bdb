"""Each search, made wide, against enumeration under its own topology and merge rule."""

import itertools
from collections import defaultdict

import numpy as np
import pytest
import torch

from harken.graphs.kneser_ney import write_estimate
from harken.graphs.lexicon import Tree
from harken.graphs.ngram import read_arpa
from harken.models.heads import LstmPredictor, StatelessPredictor, TransducerHead
from harken.models.packing import Packing
from harken.models.transformer import AttentionHead, TransformerConfig
from harken.search import ctc, greedy, rescoring
from harken.search.guide import Guide
from harken.search.transducer_beams import Beams
from harken.text.tokenizer import Tokenizer, sentence_piece

PIECES = Tokenizer({0: "<blank>", 1: "▁a", 2: "b"}, sentence_piece)
WIDE = 5000, 1e4  # The size and the margin.
seeds = pytest.mark.parametrize("seed", range(3))


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def guides(tmp_path_factory):
    def make(text, order, tokenizer=PIECES, size=3):
        write_estimate(map(str.split, text.split(",")), order, path := tmp_path_factory.mktemp("lm") / "lm.arpa")
        guide = Guide(tokenizer, size, read_arpa(path), ["abb"])
        return guide.weighted(lm_scale=0.7, word_bonus=0.4, unknown_cost=0.3, hotword_bonus=0.5)

    return make


@pytest.fixture(scope="module")
def guide(guides):
    return guides("a ab,ab ab a,b a", 2)


def frames(seed, count=6):
    return torch.randn(count, 3, generator=torch.Generator().manual_seed(seed)).mul(2).log_softmax(1).numpy()


def ctc_texts(scores, merge):
    texts = defaultdict(lambda: -np.inf)
    for path in itertools.product(range(3), repeat=len(scores)):
        text = tuple(token for token, _ in itertools.groupby(path) if token)
        texts[text] = merge(texts[text], scores[range(len(path)), path].sum(dtype=float))
    return texts


def assert_found(candidates, texts, guide):
    assert {tuple(c.ids): c.acoustic for c in candidates} == pytest.approx(dict(texts), abs=1e-3)
    assert [c.guided for c in candidates] == pytest.approx([guide.total(c.ids) for c in candidates], abs=1e-4)
    assert tuple(candidates[0].ids) == max(texts, key=lambda text: texts[text] + guide.total(text))


def every_text(lattice, texts):
    return [rescoring.read(path).candidate for path in lattice.through(set(texts)).paths()][::-1]


def assert_lattice_holds(lattice, texts, guide):
    best = {tuple(c.ids): c for c in every_text(lattice, texts)}
    assert_found(sorted(best.values(), key=lambda c: -c.score), texts, guide)
    assert rescoring.read(next(lattice.pruned(0.5).paths())).candidate == max(best.values(), key=lambda c: c.score)


@seeds
def test_prefix_beam(guide, seed):
    found = ctc.prefix_beam(scores := frames(seed), 0, guide, *WIDE, count=1000)
    assert_found(found, ctc_texts(scores, np.logaddexp), guide)


@seeds
def test_graph_search_and_rescoring(guides, guide, seed):
    lattice = ctc.graph_beam(scores := frames(seed), 0, Tree.of([[1], [2]], [1, 2], [0, 0]), guide, *WIDE)
    assert_lattice_holds(lattice, texts := ctc_texts(scores, max), guide)
    larger = guides("a a a b,abb a ab,ab b", 3)
    assert_lattice_holds(rescoring.rescored(lattice, larger), texts, larger)


@seeds
def test_graph_search_through_a_lexicon_with_homophones_and_prefixes(guides, seed):
    words, ways = ["a", "ab", "b"], [([1], 0), ([1, 2], 1), ([2, 2], 1), ([1], 2)]
    guide = guides("a ab,ab ab b,b a", 2, Tokenizer(dict(enumerate(words)), lambda word: f" {word} ".encode()))
    sounds, texts = ctc_texts(scores := frames(seed, 5), max), defaultdict(lambda: -np.inf)
    for said in (said for count in range(5) for said in itertools.product(ways, repeat=count)):
        if (phones := tuple(phone for way, _ in said for phone in way)) in sounds:
            text = tuple(word for _, word in said)
            texts[text] = max(texts[text], sounds[phones])
    tree = Tree.of(*zip(*ways, strict=True), [-1, -2, -2, -3])
    assert_lattice_holds(ctc.graph_beam(scores, 0, tree, guide, *WIDE), texts, guide)


def test_paths_are_drawn_by_their_scaled_scores():
    scores = np.log(np.float32([[0.1, 0.9, 1e-9]]))
    lattice = ctc.graph_beam(scores, 0, Tree.of([[1], [2]], [1, 2], [0, 0]), Guide(PIECES, 3), *WIDE).pruned(99)
    drawn = [[reading.candidate.ids for reading in rescoring.sampled(lattice, 100, scale)] for scale in (9, 1, 0)]
    assert drawn == [[[1]], [[1], []], [[1], [], [2]]]


def transducer(seed, predictor, durations=(), max_symbols=2):
    torch.manual_seed(seed)
    predictor = LstmPredictor(3, 6, 1) if predictor == "lstm" else StatelessPredictor(3, 6, 4)
    head = TransducerHead(5, predictor, 0, durations, max_symbols)
    head.joiner.weight.normal_()
    return head, torch.randn(5, 5), Packing((2, 3))


def transducer_texts(head, encoded, merge, one_a_frame):
    texts = defaultdict(lambda: -np.inf)

    def follow(text, frame, symbols, score):
        if frame >= len(encoded):
            texts[text] = merge(texts[text], score)
            return
        logits = head.joiner(head.project(encoded[frame]) + head.predictor.sequence(torch.tensor([[0, *text]]))[0, -1])
        steps = list(zip(head.durations, logits[3:].log_softmax(0).tolist(), strict=True)) or [(one_a_frame, 0)]
        for (token, chance), (step, own) in itertools.product(enumerate(logits[:3].log_softmax(0).tolist()), steps):
            step = max(step, not token or symbols + 1 == head.max_symbols)
            follow((*text, token) if token else text, frame + step, 0 if step else symbols + 1, score + chance + own)

    follow((), 0, 0, 0.0)
    return texts


@seeds
@pytest.mark.parametrize("predictor", ["lstm", "stateless"])
@pytest.mark.parametrize("search", ["graves", "modified", "tdt", "fast"])
def test_transducer_beams(guide, search, predictor, seed):
    head, encoded, packing = transducer(seed, predictor, (0, 1, 2) if search == "tdt" else ())
    beams = Beams(head, guide, *WIDE, head.max_symbols, WIDE[0])
    each = getattr(beams, search, beams.modified)
    for found, clip in zip(
        beams.together(list(map(each, packing.lengths)), encoded, packing), packing.split(encoded), strict=True
    ):
        texts = transducer_texts(head, clip, max if search == "fast" else np.logaddexp, search != "graves")
        (assert_lattice_holds if search == "fast" else assert_found)(found, texts, guide)


@seeds
def test_the_narrowest_beams_are_greedy_search_with_one_symbol_a_frame(seed):
    head, _, _ = transducer(seed, "stateless")
    encoded, packing, beams = torch.randn(30, 5), Packing((30,)), Beams(head, Guide(PIECES, 3), 1, 99, 1, 1)
    (expected,), (lattice,) = greedy(head, encoded, packing, 1), beams.together([beams.fast(30)], encoded, packing)
    found = [beams.together([each(30)], encoded, packing)[0][0] for each in (beams.modified, beams.graves)]
    for candidate in (*found, rescoring.read(next(lattice.paths())).candidate):
        assert [token[:3] for token in candidate.tokens] == [token[:3] for token in expected]


def test_fast_beam_keeps_to_its_limits():
    head, _, _ = transducer(0, "stateless")
    for states, contexts in ((3, 99), (99, 2)):
        beams = Beams(head, Guide(PIECES, 3), states, 99, 1, contexts)
        (lattice,) = beams.together([beams.fast(9)], torch.randn(9, 5), Packing((9,)))
        widths = [len(set(lattice.arcs["target"][lattice.arcs["frame"] == frame])) for frame in range(9)]
        assert max(widths) == min(states, contexts)


def test_the_decoder_scores_texts_as_it_does_in_training():
    torch.manual_seed(0)
    decoder, encoded = AttentionHead(TransformerConfig(16, 2, 2, 20), 4, 10, []), torch.randn(7, 16)
    texts, memory = [[1, 2, 3], [1, 2], [], [3, 1]], decoder.remember(encoded, Packing((7,)))
    logits = (decoder(torch.tensor([0, *text]), Packing((len(text) + 1,)), memory)[0] for text in texts)
    expected = [x.log_softmax(1)[range(len(x)), [*text, 0]].sum().item() for x, text in zip(logits, texts, strict=True)]
    assert rescoring.decoder_scores(decoder, encoded, texts) == pytest.approx(expected, abs=1e-4)
