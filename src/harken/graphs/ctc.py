"""Token graphs under CTC's rules: repeats collapse, and equal neighbours need a blank between them."""

from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from harken.graphs.kneser_ney import count_ngrams
from harken.graphs.ngram import END, MARKS, START
from harken.kernels.search.paths import IMPOSSIBLE, Graph

_MOST_ARCS = 20_000
_SHIFT = len(MARKS)  # From a token to its number as a word.
_STOP = END - _SHIFT


def with_blanks(tokens: np.ndarray, arcs: np.ndarray, weights: np.ndarray, finals: np.ndarray, blank: int) -> Graph:
    """From a graph whose (arcs, 2) sources and targets each read their target's token; state 0 is the start.

    Each state becomes two: an even one for the blanks after its token, and an odd one for the token.
    """
    (sources, targets), states = 2 * arcs.T, 2 * np.arange(len(tokens))
    differ = tokens[arcs[:, 0]] != tokens[arcs[:, 1]]
    return Graph(
        np.stack([np.full_like(tokens, blank), tokens], 1).ravel(),
        np.concatenate([states, states + 1, states + 1, sources, sources[differ] + 1]),
        np.concatenate([states, states, states + 1, targets + 1, targets[differ] + 1]),
        np.concatenate([np.zeros(3 * len(states)), weights, weights[differ]]),
        finals.repeat(2),
    )


def spelling(tokens: Sequence[int], blank: int) -> Graph:
    """Every alignment of one transcript."""
    steps = np.arange(len(tokens))
    finals = np.append(np.full(len(tokens), IMPOSSIBLE), 0)
    return with_blanks(
        np.array([blank, *tokens]), np.stack([steps, steps + 1], 1), np.zeros(len(tokens)), finals, blank
    )


class Denominator:
    """What a transcript competes with in MMI and sMBR: an unsmoothed n-gram of tokens, as in Kaldi's chain models.

    Its log probabilities are multiplied by `scale`. The order is lowered, down to 2, until the graph is small.
    """

    def __init__(self, transcripts: Iterable[Sequence[int]], order: int, scale: float = 1.0, blank: int = 0) -> None:
        sentences = ((START, *(token + _SHIFT for token in each), END) for each in chain([()], transcripts))
        trie, counts = count_ngrams(np.fromiter(chain.from_iterable(sentences), int), order)
        order = max(2, sum(nodes <= _MOST_ARCS for nodes in trie.depths[1:]))
        # A state is a history: a node of the trie that is short of the order.
        children, longest, histories = trie.table(np.zeros(0))[:, 1], trie.depths[order - 1], [START + 1]
        self.blank, self._moves, states = blank, dict[tuple[int, int], tuple[int, float]](), {START + 1: 0}
        for state, node in enumerate(histories):
            for child in range(children[node], children[node + 1]):
                token, after = int(trie.symbols[child]) - _SHIFT, child if child < longest else trie.suffixes[child]
                if token != _STOP and states.setdefault(after, len(states)) == len(histories):
                    histories.append(after)
                self._moves[state, token] = states.get(after, -1), scale * np.log(counts[child] / counts[node])
        finals = np.array([self._moves.get((state, _STOP), (0, IMPOSSIBLE))[1] for state in states.values()])
        moves = [(state, *move) for (state, token), move in self._moves.items() if token != _STOP]
        arcs, tokens = np.array(moves).reshape(-1, 3), np.array([blank, *trie.symbols[histories[1:]] - _SHIFT])
        self.graph = with_blanks(tokens, arcs[:, :2].astype(int), arcs[:, 2], finals, blank)

    def score(self, tokens: Sequence[int]) -> float:
        """The graph's, for a transcript that it was made from."""
        state, total = 0, 0.0
        for token in (*tokens, _STOP):
            state, weight = self._moves[state, token]
            total += weight
        return total
