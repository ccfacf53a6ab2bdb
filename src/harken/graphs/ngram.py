"""Back-off n-gram models, and the ARPA files that they come in."""

import math
import re
from array import array
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, compress, islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harken.errors import InputError
from harken.files import open_bytes, read_lines
from harken.graphs.trie import Trie

MARKS = ("<unk>", "<s>", "</s>")
UNKNOWN, START, END = range(3)
_NEVER = -99.0
_BLOCK = 512  # Lines that are parsed at once.
_KENLM_MAGIC = b"mmap lm http://kheafield.com/code"
_NEMO_TOKEN_OFFSET = 100  # NeMo writes token n as the character with code n + 100.
_HEADING = re.compile(r"ngram +(\d+) *= *(\d+)|\\(\d+)-grams:|(\\end\\)|")


class Ngram(NamedTuple):
    """`words` start with `MARKS`, and word w's unigram is node w + 1."""

    words: list[str]
    table: np.ndarray
    """`Trie.table` of the suffixes."""
    weights: np.ndarray
    """(nodes, 2) natural logarithms: the probability, or 1 for a mere context; and the back-off weight."""

    @classmethod
    def uniform(cls, words: Iterable[str]) -> Ngram:
        listed = [*MARKS, *words]
        weights = np.tile(np.array([-math.log(len(listed)), 0], np.float32), (len(listed) + 1, 1))
        return cls(listed, Trie.of([[word] for word in range(len(listed))]).table(np.zeros(0)), weights)


def read_arpa(path: Path) -> Ngram:
    """Anything before \\data\\ is passed over."""
    if _is_kenlm_binary(path):
        raise InputError(f"{path}: KenLM's binary files cannot be read; give the ARPA file that it was built from")
    lines = read_lines(path, None)
    if not (number := next((at for at, line in enumerate(lines, 1) if line.strip().lower() == "\\data\\"), 0)):
        raise InputError(f"{path}: is no ARPA file, for it has no \\data\\ line; harken lm makes one from text")
    ids = {mark.encode(): word for word, mark in enumerate(MARKS)}
    # The marks come first, in case the file lacks them.
    symbols, values, promised = array("i", range(3)), array("f", [_NEVER, 0] * 3), dict[int, int]()
    sections, order = [(1, 0)], 0  # Each one's order, and the entries before it.
    pending = list[list[str]]()
    while block := pending.pop() if pending else list(islice(lines, _BLOCK)):
        try:
            words, numbers = _entries(block, order, ids)
            symbols.frombytes(words.tobytes())
            values.frombytes(numbers.tobytes())
        except (KeyError, ValueError) as error:
            if half := len(block) // 2:  # It holds a heading or a fault.
                pending += block[half:], block[:half]
                continue
            if not (match := _HEADING.fullmatch(block[0].strip().lower())):
                unknown = isinstance(error, KeyError)
                cause = "has a word that is not among the 1-grams" if unknown else "is not an ARPA line"
                raise InputError(f"{path}:{number + 1}: {cause}: {block[0]!r:.60}") from error
            if match[1]:
                promised[int(match[1])] = int(match[2])
            elif match[3]:
                sections.append((order := int(match[3]), len(values) // 2))
            elif match[4]:
                break
        number += len(block)
    orders, firsts = np.array(sections).T
    counts = np.diff(firsts, append=len(values) // 2)
    found = dict(zip(orders[1:].tolist(), counts[1:].tolist(), strict=True))
    for order, count in sorted(({1: 1} | promised).items()):
        if found.get(order, 0) < count:
            raise InputError(f"{path}: is cut short: it has {found.get(order, 0):,} of its {count:,} {order}-grams")
    ngram = _assembled(ids, np.array(symbols), np.repeat(orders, counts), np.array(values).reshape(-1, 2))
    if _has_nemo_token_ids(ngram.words[len(MARKS) :]):
        raise InputError(
            f"{path}: has NeMo's token ids instead of words; make a word n-gram from its text with harken lm"
        )
    return ngram


def _is_kenlm_binary(path: Path) -> bool:
    if path.is_file():  # A pipe can be read only once.
        with suppress(Exception), open_bytes(path) as file:  # `read_lines` reports a file that cannot be read.
            return file.read(len(_KENLM_MAGIC)) == _KENLM_MAGIC
    return False


def _has_nemo_token_ids(words: list[str]) -> bool:
    """An n-gram of real characters has none of the control codes that NeMo's tokens 27 to 59 become."""
    is_encoded = all(len(word) == 1 and ord(word) >= _NEMO_TOKEN_OFFSET for word in words)
    return is_encoded and any("\x7f" <= word <= "\x9f" for word in words)


def _entries(lines: list[str], order: int, ids: dict[bytes, int]) -> tuple[np.ndarray, np.ndarray]:
    """The (n, order) words and (n, 2) values of lines that are all n-grams or empty. 1-grams are added to `ids`."""
    rows = list(filter(None, map(bytes.split, map(str.encode, lines))))  # Text would split at a no-break space too.
    extra = np.fromiter(map(len, rows), int) - order
    if not (order and np.isin(extra, (1, 2)).all()):
        raise ValueError
    values = np.zeros((len(rows), 2), np.float32)
    values[:, 0] = list(map(float, map(itemgetter(0), rows)))
    values[extra == 2, 1] = list(map(float, map(itemgetter(-1), compress(rows, (extra == 2).tolist()))))
    for word in map(itemgetter(1), rows) if order == 1 else ():
        ids.setdefault(word, ids[word.lower()] if word.decode().lower() in MARKS else len(ids))
    columns = (map(ids.__getitem__, map(itemgetter(at), rows)) for at in range(1, order + 1))
    return np.stack([np.fromiter(column, np.int32, len(rows)) for column in columns], 1), values


def _assembled(ids: dict[bytes, int], symbols: np.ndarray, lengths: np.ndarray, values: np.ndarray) -> Ngram:
    numbers, first = np.unique(list(ids.values()), return_index=True)
    spellings, ranks = list(ids), np.searchsorted(numbers, np.arange(len(ids)))
    trie = Trie.of_slices(ranks[symbols], lengths.cumsum() - lengths, lengths)
    values = np.nan_to_num(values, nan=_NEVER, neginf=_NEVER).clip(_NEVER, [0, -_NEVER]) * math.log(10)
    values[lengths == lengths.max(), 1] = 0  # Some files give the longest n-grams a back-off, which nothing uses.
    weights = np.tile(np.array([1, 0], np.float32), (len(trie), 1))
    weights[trie.ends] = values
    if weights[1 + UNKNOWN, 0] < -200:  # Searches need a price for unknown words: that of the rarest known one.
        unigrams = weights[1 : trie.depths[1], 0]
        weights[1 + UNKNOWN, 0] = unigrams[unigrams > -200].min(initial=0)
    return Ngram([spellings[at].decode() for at in first], trie.table(trie.suffixes), weights)


def arpa_lines(words: list[str], trie: Trie, weights: np.ndarray) -> Iterator[str]:
    """From each node's (probability, back-off weight), as plain numbers."""
    levels, logs = trie.levels(), np.log10(weights.clip(10**_NEVER))
    yield from chain(["\\data\\"], (f"ngram {n}={level.stop - level.start}" for n, level in enumerate(levels, 1)))
    for order, (level, texts) in enumerate(zip(levels, trie.texts(words), strict=True), 1):
        yield f"\n\\{order}-grams:"
        for text, probability, backoff in zip(texts, *logs[level].T.tolist(), strict=True):
            yield f"{probability:.7g}\t{text[1:]}" + (f"\t{backoff:.7g}" if backoff else "")
    yield "\n\\end\\"
