"""Searches for frame heads."""

from itertools import groupby

import numpy as np
from torch import Tensor

from harken.graphs.ctc import spelling
from harken.graphs.lattice import Lattice
from harken.graphs.lexicon import Tree
from harken.kernels.search import ctc as kernels
from harken.kernels.search.paths import best_tokens
from harken.models.heads import FrameHead
from harken.models.packing import Packing
from harken.search.guide import Guide
from harken.search.hypothesis import Candidate, Hypothesis, Token


def greedy(head: FrameHead, encoded: Tensor, packing: Packing) -> list[Hypothesis]:
    probabilities, ids = head.output(encoded).float().softmax(1).max(1)
    clips = zip(packing.split(ids.cpu()), packing.split(probabilities.cpu()), strict=True)
    return [_collapse(ids.tolist(), probabilities.tolist(), head.blank) for ids, probabilities in clips]


def log_probabilities(head: FrameHead, encoded: Tensor, packing: Packing) -> list[np.ndarray]:
    """Each clip's (frames, tokens)."""
    return [clip.numpy(force=True) for clip in packing.split(head.output(encoded).float().log_softmax(1).cpu())]


def prefix_beam(scores: np.ndarray, blank: int, guide: Guide, size: int, margin: float, count: int) -> list[Candidate]:
    """The `count` best texts, each scored by the sum over its alignments (Hannun et al., 2014)."""
    tree, nodes, acoustic, guided = kernels.prefix_beam(scores, blank, guide.tables, guide.start, size, margin)
    parents, tokens, candidates = tree["parent"], tree["token"], []
    for slot in np.argsort(-acoustic - guided)[:count]:
        ids, node = [], nodes[slot]
        while node:
            ids.append(tokens[node])
            node = parents[node]
        candidates.append(Candidate(aligned(scores, ids[::-1], blank), float(acoustic[slot]), float(guided[slot])))
    return candidates


def graph_beam(scores: np.ndarray, blank: int, lexicon: Tree, guide: Guide, most: int, margin: float) -> Lattice:
    """HLG decoding, with at most `most` states a frame."""
    return Lattice(np.concatenate(kernels.graph_beam(scores, blank, lexicon, guide.tables, guide.start, most, margin)))


def aligned(scores: np.ndarray, ids: list[int], blank: int) -> Hypothesis:
    """The tokens at the frames of their best alignment."""
    path = best_tokens(spelling(ids, blank), scores)
    return _collapse(path.tolist(), np.exp(scores[np.arange(len(path)), path]).tolist(), blank)


def _collapse(ids: list[int], probabilities: list[float], blank: int) -> Hypothesis:
    tokens, end = [], 0
    for token, run in groupby(ids):
        start, end = end, end + len(list(run))
        if token != blank:
            tokens.append(Token(token, start, end, max(probabilities[start:end])))
    return tokens
