"""From a lattice to candidates, and second opinions on both."""

import math
from collections.abc import Hashable
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from harken.graphs.lattice import Lattice
from harken.graphs.trie import Trie
from harken.kernels.search.guide import fingerprint
from harken.kernels.search.paths import FINAL, NONE, REPEAT
from harken.models.native import BLANK
from harken.models.packing import Packing
from harken.models.transformer import AttentionHead, Decoding
from harken.search.guide import Guide
from harken.search.hypothesis import Candidate, Token

_MOST_STATES = 32


class Reading(NamedTuple):
    """A path: its labels as a candidate, and the model's tokens, which differ if they are phones."""

    candidate: Candidate
    tokens: list[int]


def read(path: np.ndarray) -> Reading:
    labels, tokens, start, score = list[Token](), list[int](), None, 0.0
    for frame, token, label, acoustic in path[["frame", "token", "label", "acoustic"]].tolist():
        if token >= 0:
            tokens.append(token)
            start, score = frame if start is None else start, score + acoustic
        if label >= 0:
            labels.append(Token(label, start or 0, frame + 1, math.exp(score)))
            start, score = None, 0.0
        elif token == REPEAT and start is None:
            labels[-1] = labels[-1]._replace(end=frame + 1, probability=max(labels[-1].probability, math.exp(acoustic)))
    return Reading(Candidate(labels, float(path["acoustic"].sum()), float(path["guided"].sum())), tokens)


def sampled(lattice: Lattice, count: int, scale: float) -> list[Reading]:
    """The different texts among `count` paths drawn from the lattice, each by its best path, best first."""
    found: dict[bytes, np.ndarray] = {}
    for path in lattice.through(lattice.sample(count, scale)).paths():
        found.setdefault(path["label"][path["label"] >= 0].tobytes(), path)
    return list(map(read, found.values()))


def rescored(lattice: Lattice, guide: Guide) -> Lattice:
    """With this guide's scores in place of the first one's."""
    states = {fingerprint(guide.start): guide.start}

    @cache
    def step(key: int, label: int) -> tuple[Hashable, float]:
        state, gain = guide.after(states[key], None if label == FINAL else label)
        states.setdefault(key := fingerprint(state), state)
        return key, gain

    return lattice.composed(
        next(iter(states)), lambda key, label, _: (key, 0.0) if label == NONE else step(key, label), _MOST_STATES
    )


def decoder_scores(decoder: AttentionHead, encoded: Tensor, texts: list[list[int]]) -> list[float]:
    """The log probability of each text of one clip. What texts begin with alike is worked out once."""
    trie = Trie.of([[*tokens, BLANK][: decoder.context - 1] for tokens in texts])
    decoding = Decoding(decoder, decoder.remember(encoded, Packing((len(encoded),))), len(trie))
    hidden = decoding.step(
        [BLANK, *trie.symbols[1:].tolist()], [None, *trie.parents[1:].tolist()], Packing((len(trie),))
    )
    scores = decoder.output(hidden).float().log_softmax(1)[torch.tensor(trie.parents), torch.tensor(trie.symbols)]
    scores[0] = 0
    return list(trie.from_root(scores.numpy(force=True))[trie.ends].tolist())
