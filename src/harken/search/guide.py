"""What a search knows beside the sound: an n-gram of words, and hotwords."""

import re
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from functools import cache

import numpy as np

from harken.graphs.ngram import MARKS, START, UNKNOWN, Ngram
from harken.graphs.trie import Trie
from harken.kernels.search import guide as kernels
from harken.kernels.search.guide import AHEAD, COUNT, CREDIT, GRAM, PHRASE, SPACE, SPELT, STOP, UNLISTED
from harken.text.folding import fold, foldings, letters
from harken.text.scripts import SYLLABIC, UNSPACED
from harken.text.tokenizer import Tokenizer

_UNSPACED = re.compile(f"[{UNSPACED}]")
_TAKES_ENDINGS = re.compile(f"[{UNSPACED}{SYLLABIC}]")
_NO_NGRAM = Ngram.uniform([])
_MOST_CREDIT = 9  # Letters. With more, the text that was spoken would fall out of the beam behind half a phrase.
type Choice = tuple[int, float, float]
"""A token, its log probability, and what the guide adds."""


class Guide:
    """Scores any tokens by the text that they spell, whatever its case and punctuation.

    The tokens number `size`, and `end` ends the text. With `only`, the words that it knows are those and the hotwords.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        size: int,
        ngram: Ngram | None = None,
        hotwords: Sequence[str] = (),
        end: int | None = None,
        only: Sequence[str] | None = None,
    ) -> None:
        self.is_empty, self._ngram, self._size = not (ngram or hotwords), ngram or _NO_NGRAM, size
        spellings: list[Sequence[int]] = [b""] * size + [[STOP]]
        for token, spelling in tokenizer.spellings.items() if not self.is_empty else ():
            if token < size:
                spellings[token] = [STOP] if token == end else spelling
        # Of words that differ only in case, the commonest stands for all.
        words, rising = self._ngram.words, np.argsort(self._ngram.weights[1 : len(self._ngram.words) + 1, 0]).tolist()
        self._words = {form: word for word in rising if word >= len(MARKS) for form in foldings(words[word])}
        phrases = {form for hotword in hotwords for form in foldings(hotword)}
        listed = " ".join([*phrases, *map(fold, only or ())]).split() if ngram else []
        known = {word: self._words.get(word, UNKNOWN) for word in listed} | ({} if only else self._words)
        self.tables = kernels.Tables(
            np.cumsum([0, *map(len, spellings)]),
            np.array([byte for spelling in spellings for byte in spelling]),
            np.zeros(0, np.int32) if self.is_empty else _folding(),
            self._ngram.table,
            self._ngram.weights,
            *_letters(known, self._ngram),
            *_phrases(phrases),
            *(0.0,) * 4,
        )
        self.start = np.zeros(kernels.STATE)
        self.start[0, PHRASE] = self.tables.phrases[1, 0] == SPACE  # The text begins as if after a space.
        self.start[0, COUNT], self.start[1, GRAM] = bool(ngram), START + 1

    def unigram(self, word: str) -> float:
        return float(self._ngram.weights[1 + self._words.get(fold(word), UNKNOWN), 0])

    def weighted(self, **weights: float) -> Guide:
        """The same with other values for the last four fields of `Tables`."""
        other = copy(self)
        other.tables = self.tables._replace(**{name: float(value) for name, value in weights.items()})  # type: ignore[arg-type]
        return other

    def after(self, state: np.ndarray, token: int | None) -> tuple[np.ndarray, float]:
        """The next state, and what the token adds. None ends the text."""
        following = np.empty_like(state)
        return following, kernels.advance_one(self.tables, state, self._size if token is None else token, following)

    def credit(self, state: np.ndarray) -> float:
        """What has been added for the start of a hotword, and is taken back unless the rest follows."""
        return self.tables.hotword_bonus * float(self.tables.phrase_weights[int(state[0, PHRASE]), CREDIT])

    def total(self, tokens: Iterable[int]) -> float:
        state, total = self.start, 0.0
        for token in (*tokens, None):
            state, gain = self.after(state, token)
            total += gain
        return total

    def likeliest(
        self, logits: np.ndarray, states: Sequence[np.ndarray], count: int, margin: float, blank: int = -1
    ) -> list[list[Choice]]:
        """Each row's best tokens but the blank, best first. The float32 logits become log probabilities."""
        best = np.empty((len(logits), count, 3))
        kernels.likeliest(self.tables, logits, np.array(states), blank, margin, best)
        return [[(int(token), score, gain) for token, score, gain in row if token >= 0] for row in best.tolist()]


@cache
def _folding() -> np.ndarray:
    table = np.frombuffer(letters().encode("utf-32-le"), np.int32).copy()
    for run in re.finditer(f"[{UNSPACED}]+", letters()):
        table[run.start() : run.end()] *= -1
    return table


def _trie(texts: Iterable[str]) -> tuple[Trie, np.ndarray]:
    """With the number of letters on the way to each node."""
    trie = Trie.of([list(map(ord, text)) for text in texts])
    return trie, trie.from_root(1.0 * (trie.symbols > kernels.APOSTROPHE))


def _letters(known: Mapping[str, int], ngram: Ngram) -> tuple[np.ndarray, np.ndarray]:
    (trie, spelt), words = _trie(known), np.fromiter(known.values(), int)
    own, weights = np.full(len(trie) + 1, UNKNOWN), np.zeros((len(trie) + 1, 3), np.float32)
    own[trie.ends], (best := np.full(len(trie), -1e30))[trie.ends] = words, ngram.weights[1 + words, 0]
    weights[1:, AHEAD] = np.append(trie.from_leaves(np.maximum, best)[1:], ngram.weights[1 + UNKNOWN, 0])
    weights[:-1, SPELT] = weights[:-1, UNLISTED] = spelt
    weights[trie.ends, UNLISTED] = 0
    return trie.table(own), weights


def _phrases(phrases: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
    """An Aho-Corasick automaton. A hotword counts as a whole word, or before an apostrophe, and is paid by letter."""
    trie, spelt = _trie(
        " " * (not _UNSPACED.match(form)) + form + ending
        for phrase in phrases
        for form in (phrase, re.sub(f"(?<=[{UNSPACED}]) (?=[{UNSPACED}])", "", phrase))
        for ending in ([""] if _TAKES_ENDINGS.match(phrase[-1]) else " '")
    )
    spelt = np.minimum(spelt, 6 + spelt / 3)  # Or a long phrase could pay for its last word to be made up.
    whole = np.isin(np.arange(len(trie)), trie.ends)
    paid, earned = np.zeros(len(trie)), np.zeros(len(trie))
    for level in trie.levels():
        before = paid[trie.parents[level]]
        paid[level] = np.where(whole[level], spelt[level], before)
        earned[level] = np.where(whole[level], spelt[level] - before, earned[trie.suffixes[level]])
    return trie.table(trie.suffixes), np.stack([np.minimum(spelt - paid, _MOST_CREDIT), earned], 1).astype(np.float32)
