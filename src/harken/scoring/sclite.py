"""Alignment as NIST's sclite computes it with `-D`: weighted edits, alternatives and optional words."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from harken.corpus.transcripts.nist import Alternatives, Item, OptionalWord
from harken.scoring.alignment import Step

# sclite's costs, times 1,000.
_SUBSTITUTION_COST = 4000
_GAP_COST = 3000
_OPTIONAL_GAP_COST = 2000
_EMPTY_BRANCH_COST = 1

# The search is quadratic, so long texts are split where a cheap alignment has a run of matches.
_MIN_CHUNK_UNITS = 80
_MAX_CHUNK_UNITS = 600
_MIN_ANCHOR_UNITS = 6


class Token(NamedTuple):
    unit: str | None
    """None for an empty branch."""
    gap_cost: int = _GAP_COST


type Slot = Token | list[list[Slot]]
"""A token, or the branches of a group of alternatives."""


class _Arc(NamedTuple):
    token: Token
    predecessors: list[int]


def tokenize_items(items: Iterable[Item], tokenize: Callable[[str], Iterable[str]]) -> list[Slot]:
    """Return `items` with each text split into units by `tokenize`."""
    slots: list[Slot] = []
    for item in items:
        if isinstance(item, Alternatives):
            slots.append([tokenize_items(branch, tokenize) for branch in item.branches])
        elif isinstance(item, OptionalWord):
            slots += (Token(unit, _OPTIONAL_GAP_COST) for unit in tokenize(item.text))
        else:
            slots += map(Token, tokenize(item))
    return slots


def remove_leading_space(slots: list[Slot]) -> list[Slot]:
    """Return `slots` without a first token that is a space, in any of their readings."""
    if not slots:
        return slots
    if isinstance(slots[0], Token):
        return slots[1:] if slots[0].unit == " " else slots
    return [[remove_leading_space(branch) for branch in slots[0]], *slots[1:]]


def align_slots(reference: Sequence[Slot], hypothesis: Sequence[Slot]) -> Iterator[Step]:
    """Yield the cheapest alignment of any two readings. An optional word that is left out counts as correct."""
    for (i, j), (next_i, next_j) in pairwise(_find_split_points(reference, hypothesis)):
        yield from _align_chunk(reference[i:next_i], hypothesis[j:next_j])


def _find_split_points(reference: Sequence[Slot], hypothesis: Sequence[Slot]) -> list[tuple[int, int]]:
    points = [(0, 0)]
    if min(len(reference), len(hypothesis)) > 2 * _MIN_CHUNK_UNITS:
        reference_units = [slot.unit if isinstance(slot, Token) else "{reference}" for slot in reference]
        hypothesis_units = [slot.unit if isinstance(slot, Token) else "{hypothesis}" for slot in hypothesis]
        for kind, i, end_i, j, _ in Levenshtein.opcodes(reference_units, hypothesis_units).as_list():
            if kind not in ("equal", "replace"):
                continue
            for offset in range(end_i - i):
                is_anchor = kind == "equal" and min(offset, end_i - i - offset) >= _MIN_ANCHOR_UNITS // 2
                if i + offset - points[-1][0] >= (_MIN_CHUNK_UNITS if is_anchor else _MAX_CHUNK_UNITS):
                    points.append((i + offset, j + offset))
    return [*points, (len(reference), len(hypothesis))]


def _append_arcs(arcs: list[_Arc], slots: Sequence[Slot], predecessors: list[int]) -> list[int]:
    """Append the graph of `slots` to `arcs` in topological order, and return the indexes of its final arcs."""
    for slot in slots:
        if isinstance(slot, Token):
            arcs.append(_Arc(slot, predecessors))
            predecessors = [len(arcs) - 1]
        else:
            branches = [branch or [Token(None, _EMPTY_BRANCH_COST)] for branch in slot]
            predecessors = [index for branch in branches for index in _append_arcs(arcs, branch, predecessors)]
    return predecessors


def _align_chunk(reference: Sequence[Slot], hypothesis: Sequence[Slot]) -> list[Step]:
    rows = [_Arc(Token(None, 0), [])]
    columns = rows.copy()
    final_rows = _append_arcs(rows, reference, [0])
    final_columns = _append_arcs(columns, hypothesis, [0])

    def list_moves(i: int, j: int) -> list[tuple[int, int, int]]:
        """Return the total cost and the origin of each move into cell (i, j), in sclite's order of preference."""
        (row_token, previous_rows), (column_token, previous_columns) = rows[i], columns[j]
        moves = []
        if row_token.unit is not None and column_token.unit is not None:
            cost = 0 if row_token.unit == column_token.unit else _SUBSTITUTION_COST
            moves = [(costs[a][b] + cost, a, b) for a in previous_rows for b in previous_columns]
        moves += [(costs[i][b] + column_token.gap_cost, i, b) for b in previous_columns]
        moves += [(costs[a][j] + row_token.gap_cost, a, j) for a in previous_rows]
        return moves

    costs = [[0] * len(columns) for _ in rows]
    for i, (row_token, previous_rows) in enumerate(rows):
        is_plain_row = row_token.unit is not None and len(previous_rows) == 1
        current = costs[i]
        above = costs[previous_rows[0]] if previous_rows else current
        for j, ((unit, gap_cost), previous_columns) in enumerate(columns):
            if is_plain_row and unit is not None and len(previous_columns) == 1:  # The same minimum, but faster.
                left = previous_columns[0]
                diagonal = above[left] if unit == row_token.unit else above[left] + _SUBSTITUTION_COST
                current[j] = min(diagonal, current[left] + gap_cost, above[j] + row_token.gap_cost)
            elif i or j:
                current[j] = min(list_moves(i, j))[0]

    i, j = min(((a, b) for a in final_rows for b in final_columns), key=lambda cell: costs[cell[0]][cell[1]])
    steps = []
    while i or j:
        _, previous_i, previous_j = min(list_moves(i, j), key=lambda move: move[0])
        if previous_i != i and previous_j != j:
            steps.append(Step(rows[i].token.unit, columns[j].token.unit))
        else:
            unit, gap_cost = rows[i].token if previous_i != i else columns[j].token
            if gap_cost == _OPTIONAL_GAP_COST:
                steps.append(Step(unit, unit))
            elif unit is not None:
                steps.append(Step(unit, None) if previous_i != i else Step(None, unit))
        i, j = previous_i, previous_j
    return steps[::-1]
