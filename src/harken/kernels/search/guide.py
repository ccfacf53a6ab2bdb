"""An n-gram and hotwords as one automaton over the letters of the text, so that it suits any model's tokens.

A state has the shape STATE. Its first row is about the text; each further one is a reading of it, a way to part it into
words. A script without spaces has several.
"""

from typing import NamedTuple

import numpy as np

from harken.kernels.jit import kernel, lookup
from harken.kernels.lattice import IMPOSSIBLE
from harken.kernels.maths import Array, exp, f32, maximum

_KEPT = 4  # Readings, after each letter.
STATE = (1 + 2 * _KEPT, 5)
PHRASE, KIND, COUNT, CODE, MISSING = range(5)
"""The hotwords' node; the last letter's kind; the readings; and an unfinished character's bits and missing bytes."""
GRAM, NODE, BEHIND = range(3)
"""The n-gram's node, the node of the word's letters so far, and how far the reading is behind the best."""
AHEAD, SPELT, UNLISTED = range(3)
"""The best unigram at or below a node; its letters; and its letters again if no word ends there."""
CREDIT, EARNED = range(2)
"""The letters of a hotword that are taken back if it comes to nothing, and those that a node earns for good."""
BETWEEN, SPACED, UNSPACED = range(3)
"""Kinds of letter."""
SPACE, APOSTROPHE, STOP = 32, 39, -1
_END = 2  # Of a sentence, among the n-gram's words.


class Tables(NamedTuple):
    starts: Array
    """Of each token's bytes in `spellings`. The last token is STOP, which ends the text."""
    spellings: Array
    folding: Array
    """For each character, the letter that it counts as: negative if it is UNSPACED, and 0 if it does not count."""
    grams: Array
    gram_weights: Array
    letters: Array
    """A trie of spellings, whose values are words. The node after its last stands for any unknown word."""
    letter_weights: Array
    phrases: Array
    phrase_weights: Array
    lm_scale: float
    word_bonus: float
    unknown_cost: float
    """For each letter of a word that the n-gram lacks."""
    hotword_bonus: float


@lookup
def child(table: Array, node: int, symbol: int) -> int:
    """In a `Trie.table`; 0 if there is none."""
    low, end = table[node, 1], table[node + 1, 1]
    high = end
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if table[middle, 0] < symbol else (low, middle)
    return int(low) if low < end and table[low, 0] == symbol else 0


@lookup
def predict(grams: Array, weights: Array, node: int, word: int) -> tuple[float, int]:
    """A word's log probability, and the shortest history that tells all that the n-gram then knows."""
    total, after = 0.0, 0
    while True:
        found = child(grams, node, word) if node else word + 1
        after = after or found
        if found and weights[found, 0] <= 0:
            break
        total, node = total + weights[node, 1], grams[node, 2]
    while after and grams[after, 1] == grams[after + 1, 1] and weights[after, 1] == 0:
        after = grams[after, 2]
    return total + weights[found, 0], after


@lookup
def _close(t: Tables, gram: int, node: int) -> tuple[float, int]:
    if not node:
        return 0.0, gram
    (score, after), own = predict(t.grams, t.gram_weights, gram, t.letters[node, 2]), t.letter_weights[node]
    return t.lm_scale * (score - own[AHEAD]) - t.unknown_cost * own[UNLISTED], after


@lookup
def _spell(t: Tables, node: int, letter: int) -> tuple[float, int]:
    score, after = t.word_bonus if node == 0 else 0.0, child(t.letters, node, letter)
    if not after:
        after = len(t.letters) - 2
        score -= t.unknown_cost * (t.letter_weights[node, SPELT] + 1)
    return score + t.lm_scale * (t.letter_weights[after, AHEAD] - t.letter_weights[node, AHEAD]), after


@lookup
def _read(t: Tables, state: Array, letter: int, may_part: bool) -> float:
    """Move each reading on. A word may end without a space if `may_part`, and one like 3.5 goes on past its mark."""
    count = int(state[0, COUNT])
    for row in range(1, count + 1):
        gram, node, behind = int(state[row, GRAM]), int(state[row, NODE]), state[row, BEHIND]
        goes_on = letter != STOP and (letter != SPACE or child(t.letters, node, SPACE) > 0)
        if goes_on:
            score, state[row, NODE] = _spell(t, node, letter)
            state[row, BEHIND] += score
        if may_part or letter <= SPACE:
            (score, gram), more, node = _close(t, gram, node), 0.0, 0
            if letter == STOP:
                more = t.lm_scale * predict(t.grams, t.gram_weights, gram, _END)[0]
            elif letter != SPACE:
                more, node = _spell(t, 0, letter)
            count += goes_on
            other = count if goes_on else row
            state[other, GRAM], state[other, NODE], state[other, BEHIND] = gram, node, behind + score + more
    return _keep_best(state, count)


@lookup
def _keep_best(state: Array, count: int) -> float:
    kept = 0
    while kept < min(count, _KEPT):  # The best of the rest moves up, and its equals are struck out.
        top = kept + 1
        for row in range(kept + 2, count + 1):
            top = row if state[row, BEHIND] > state[top, BEHIND] else top
        if state[top, BEHIND] < IMPOSSIBLE / 2:
            break
        kept += 1
        for column in range(3):
            state[kept, column], state[top, column] = state[top, column], state[kept, column]
        for row in range(kept + 1, count + 1):
            if state[row, GRAM] == state[kept, GRAM] and state[row, NODE] == state[kept, NODE]:
                state[row, BEHIND] = IMPOSSIBLE
    state[0, COUNT], best = kept, state[1, BEHIND]
    for row in range(1, kept + 1):
        state[row, BEHIND] -= best
    return float(best)


@lookup
def _match(t: Tables, state: Array, letter: int) -> float:
    node = int(state[0, PHRASE])
    credit, found = t.phrase_weights[node, CREDIT], child(t.phrases, node, letter)
    while node and not found:
        node = t.phrases[node, 2]
        found = child(t.phrases, node, letter)
    state[0, PHRASE] = found
    return float(t.hotword_bonus * (t.phrase_weights[found, CREDIT] + t.phrase_weights[found, EARNED] - credit))


@lookup
def _letter(t: Tables, state: Array, byte: int) -> int:
    """As `folding` has it, once its last byte of UTF-8 has come."""
    if byte >= 0xC0:
        missing = 1 + (byte >= 0xE0) + (byte >= 0xF0)
        state[0, CODE], state[0, MISSING] = byte & (0x3F >> missing), missing
        return 0
    code, missing = byte if byte < 0x80 else int(state[0, CODE]) << 6 | byte & 0x3F, int(state[0, MISSING])
    if byte >= 0x80 and missing != 1:
        state[0, CODE], state[0, MISSING] = code * (missing > 0), max(0, missing - 1)
        return 0
    state[0, CODE], state[0, MISSING] = 0, 0
    return int(t.folding[code]) if code < len(t.folding) else -code


@lookup
def advance(t: Tables, state: Array, token: int, after: Array) -> float:
    """What a token adds to the score. The state after it goes into `after`."""
    for row in range(1 + int(state[0, COUNT])):
        for column in range(STATE[1]):
            after[row, column] = state[row, column]
    total = 0.0
    for at in range(t.starts[token], t.starts[token + 1]):
        stops, last = t.spellings[at] == STOP, after[0, KIND]
        letter = SPACE if stops else _letter(t, after, t.spellings[at])
        if letter == 0 or (letter == APOSTROPHE and last != SPACED):
            continue
        kind = BETWEEN if letter == SPACE else UNSPACED if letter < 0 else SPACED
        # A word ends wherever the kind changes. Then comes the letter itself, if there is one.
        for step in range(0 if last != BETWEEN and kind != last else 1, 2 if stops or kind != BETWEEN else 1):
            symbol = SPACE if step == 0 else STOP if stops else abs(letter)
            total += _match(t, after, symbol)
            if after[0, COUNT]:
                total += _read(t, after, symbol, kind == UNSPACED and last == UNSPACED)
        after[0, KIND] = kind
    return total


@kernel
def advance_one(t: Tables, state: Array, token: int, after: Array) -> float:
    """`advance`, for calls from Python."""
    return advance(t, state, token, after)


@kernel
def predict_one(grams: Array, weights: Array, node: int, word: int) -> tuple[float, int]:
    return predict(grams, weights, node, word)


@kernel
def fingerprint(state: Array) -> int:
    """Equal for states that will score what follows alike; with several readings, nearly alike."""
    total = np.int64(state[0, PHRASE]) << 24 | np.int64(state[0, CODE]) << 2 | np.int64(state[0, KIND])
    for row in range(1, int(state[0, COUNT]) + 1):
        if state[row, BEHIND] > -8:
            total = total * 6364136223846793005 + np.int64(state[row, GRAM])
            total = total * 1442695040888963407 + np.int64(state[row, NODE])
    return int(total)


@kernel
def likeliest(t: Tables, logits: Array, states: Array, blank: int, margin: float, best: Array) -> None:
    """Turn each row of logits into log probabilities, and find its best tokens, with the guide, other than `blank`.

    best (rows, count, 3) gets a token, its log probability and its gain; -1 where too few are within the margin.
    """
    after, count = np.empty(STATE), best.shape[1]
    for row in range(len(logits)):
        scores, own, top, total, found = logits[row], best[row], maximum(logits[row]), f32(0), 0
        for token in range(len(scores)):
            total += exp(scores[token] - top)
        total = f32(np.log(total))
        for token in range(len(scores)):
            scores[token] -= top + total
        own[:, 0] = -1
        for token in range(len(scores)):
            if scores[token] < -total - margin or token == blank:
                continue
            gain, place = advance(t, states[row], token, after), found
            while place and own[place - 1, 1] + own[place - 1, 2] < scores[token] + gain:
                place -= 1
            if place < count:
                found = min(count, found + 1)
                for later in range(found - 1, place, -1):
                    own[later, 0], own[later, 1], own[later, 2] = (
                        own[later - 1, 0],
                        own[later - 1, 1],
                        own[later - 1, 2],
                    )
                own[place, 0], own[place, 1], own[place, 2] = token, scores[token], gain
