"""Attention in 16-bit integers, which multiply twice as fast as floats and take half the memory.

Queries and keys are scaled to a norm that fits 16 bits, so their products fit 32. Values get 12 bits,
and each query's weights sum to at most 20.
"""

import numpy as np

from harken.kernels.jit import helper, kernel
from harken.kernels.maths import Array, exp, f32, maximum, round_up
from harken.kernels.tiles import PANEL, ROWS, int16_tile

MARGIN = ROWS + 2 * PANEL
"""How far past a clip's length whole tiles may read in the table of distances."""

type Packed = tuple[Array, Array]
"""A product's right side: (panels, pairs, PANEL) pairs of int16, and a scale for each column."""


@helper
def _zeros(count: int) -> Array:
    """int32, starting on a cache line."""
    memory = np.zeros(count + 16, np.int32)
    start = -np.int64(memory.ctypes.data) % 64 // 4
    return memory[start : start + count]


@helper
def _rows(columns: int) -> Array:
    """ROWS rows of int32, wide enough for whole tiles, which do not evict each other."""
    width = round_up(columns, PANEL) + 16
    return _zeros(ROWS * width).reshape(ROWS, width)


@helper
def _room(steps: int, columns: int) -> Packed:
    panels, pairs = -(-columns // PANEL), -(-steps // 2)
    return _zeros(panels * pairs * PANEL).reshape(panels, pairs, PANEL), np.zeros(panels * PANEL, f32)


@helper
def _shorten(vector: Array, bias: Array, out: Array) -> f32:
    """out = (vector + bias) / the scale that is returned."""
    total = f32(1e-30)
    for i in range(len(vector)):
        total += (vector[i] + bias[i]) * (vector[i] + bias[i])
    factor = f32(32000) / np.sqrt(total)
    for i in range(len(vector)):
        out[i] = np.int32(np.rint((vector[i] + bias[i]) * factor))
    return f32(f32(1) / factor)


@helper
def _pack_keys(x: Array, left: int, size: int, packed: Packed) -> None:
    """Each row of x[:, left : left + size] becomes a column."""
    (panels, scales), pairs, nothing = packed, _zeros(size), np.zeros(size, f32)
    shorts = pairs.view(np.int16)
    for j in range(len(x)):
        scales[j] = _shorten(x[j, left : left + size], nothing, shorts)
        for pair in range(panels.shape[1]):
            panels[j // PANEL, pair, j % PANEL] = pairs[pair]


@helper
def _pack_values(x: Array, left: int, size: int, packed: Packed) -> None:
    panels, scales = packed
    scales[:] = 1e-30
    for j in range(len(x)):
        row = x[j, left : left + size]
        for i in range(size):
            scales[i] = max(scales[i], abs(row[i]) * f32(1 / 2000))
    factors = f32(1) / scales
    for start in range(0, size, PANEL):
        part, end = factors[start:], left + min(size, start + PANEL)
        for j in range(0, len(x), 2):
            # A last row without a partner pairs with itself: the weight there is zero.
            even, odd = x[j, left + start : end], x[min(j + 1, len(x) - 1), left + start : end]
            target = panels[start // PANEL, j // 2]
            for i in range(len(even)):
                target[i] = np.int32(np.rint(even[i] * part[i])) & 0xFFFF | np.int32(np.rint(odd[i] * part[i])) << 16


@helper
def _product(left: Array, panels: Array, out: Array) -> None:
    for panel in range(len(panels)):
        right, target = panels.ctypes.data + panel * panels.strides[0], out.ctypes.data + 4 * PANEL * panel
        int16_tile(left.ctypes.data, left.strides[0], right, panels.shape[1], target, out.strides[0])


@helper
def _softmax(scores: Array, length: int, weights: Array) -> tuple[f32, f32]:
    """Fill int16 weights. Returns what one unit of them is worth, and the logarithm of the softmax's denominator."""
    # Whole vectors throughout: a scalar tail would take longer than the rest.
    whole, total = round_up(length, PANEL), f32(0)
    scores[length:whole] = -1e30
    largest = maximum(scores[:whole])
    for j in range(whole):
        scores[j] = exp(scores[j] - largest)
        total += scores[j]
    factor, count = min(f32(32000), f32(2**20) / total), np.int32(0)
    for j in range(whole):
        weight = np.int32(scores[j] * factor + f32(0.5))
        weights[j] = weight
        count = np.int32(count + weight)
    return f32(1) / f32(count), largest + np.log(total)


@helper
def _attend(
    x: Array,
    head: int,
    keys: Packed,
    values: Packed,
    frames: int,
    context: int,
    chunk: int,
    biases: Array,
    table: Packed,
    out: Array,
    seen: Array,
    totals: Array,
) -> None:
    """One head's queries, from the rows of x, over the keys within `context` of them or before their `chunk`.

    Each one's weights are added to `seen`, and its log denominator goes into `totals`, if they are not empty.
    """
    size, reach, most = out.shape[2], len(table[1]) // 2, min(frames, 2 * (context + chunk) + ROWS + PANEL)
    queries, weights = _rows(size), _rows(round_up(most, PANEL) // 2)
    shorts, short_weights = queries.view(np.int16), weights.view(np.int16)
    scores, band, mixed = _rows(most).view(f32), _rows(most + MARGIN).view(f32), _rows(size).view(f32)
    scales, value_scales = np.empty(ROWS, f32), values[1]
    for top in range(0, len(x), ROWS):
        count, first = min(ROWS, len(x) - top), max(0, top - context - chunk) // PANEL * PANEL
        length = min(frames, top + ROWS + (chunk or context)) - first
        last, at = first + round_up(length, PANEL), top - first
        key_panels, key_scales = keys[0][first // PANEL : last // PANEL], keys[1][first:last]
        for kind in range(2 if reach else 1):  # Content, then position.
            for r in range(count):
                query = x[top + r, head * size : (head + 1) * size]
                scales[r] = _shorten(query, biases[kind], shorts[r]) * f32(size**-0.5)
            if kind == 0:
                _product(queries, key_panels, scores)
                for r in range(count):
                    row, scale = scores[r], scales[r]
                    for j in range(len(key_scales)):
                        row[j] *= scale * key_scales[j]
            else:  # Only the band of distances that these rows see.
                low = (reach - at - ROWS + 1) // PANEL
                _product(queries, table[0][low : (reach - at + length) // PANEL + 1], band)
                for r in range(count):
                    row, scale, own = scores[r], scales[r], reach - at - r
                    extra, extra_scales = band[r, own - low * PANEL :], table[1][own:]
                    for j in range(len(key_scales)):
                        row[j] += extra[j] * scale * extra_scales[j]
        for r in range(count):
            start = ((top + r) // chunk * chunk if chunk else top + r) - first
            scores[r, : max(0, start - context)] = -1e30
            scores[r, start + (chunk or context + 1) : length] = -1e30
            scales[r], logarithm = _softmax(scores[r], length, short_weights[r])
            if len(totals):
                totals[top + r, head] = logarithm
        _product(weights, values[0][:, first // 2 : (first + length + 1) // 2], mixed)
        for r in range(count):
            row, target, scale = mixed[r], out[top + r, head], scales[r]
            for i in range(size):
                target[i] = row[i] * scale * value_scales[i]
            if len(seen):
                total, part = seen[top + r], short_weights[r]
                for j in range(length):
                    total[j] += part[j] * scale


def room(*shape: int) -> Packed:
    """Space for packed (..., steps, columns) matrices."""
    *outer, steps, columns = shape
    panels = -(-columns // PANEL)
    count = int(np.prod(shape := (*outer, panels, -(-steps // 2), PANEL)))
    memory = np.zeros(count + 16, np.int32)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + count].reshape(shape), np.zeros((*outer, panels * PANEL), f32)


@kernel
def pack_heads(x: Array, size: int, keys: Packed, values: Packed, first: int, last: int) -> None:
    """From x (frames, 2 * heads * size), fill `room(heads, size, frames)` and `room(heads, frames, size)`.

    If `values` is empty, x holds only keys.
    """
    for head in range(first, last):
        _pack_keys(x, head * size, size, (keys[0][head], keys[1][head]))
        if len(values[0]):
            _pack_values(x, x.shape[1] // 2 + head * size, size, (values[0][head], values[1][head]))


@kernel
def attend_within(
    qkv: Array,
    offsets: Array,
    context: int,
    chunk: int,
    biases: Array,
    table: Packed,
    out: Array,
    totals: Array,
    first: int,
    last: int,
) -> None:
    """Self-attention in each clip of qkv (frames, 3 * width), into out (frames, heads, size), for a range of heads.

    biases (heads, 2, size) are added to the queries for content and for position. Each head's `table`
    holds, as keys, the projected distances reach, reach - 1, ... 1 - reach; a reach of 0 leaves positions out.
    """
    heads, size = out.shape[1:]
    for head in range(first, last):
        for clip in range(len(offsets) - 1):
            x, target = qkv[offsets[clip] : offsets[clip + 1]], out[offsets[clip] : offsets[clip + 1]]
            keys, values = _room(size, len(x)), _room(len(x), size)
            _pack_keys(x, (heads + head) * size, size, keys)
            _pack_values(x, (2 * heads + head) * size, size, values)
            distances = table[0][head], table[1][head]
            _attend(
                x,
                head,
                keys,
                values,
                len(x),
                context,
                chunk,
                biases[head],
                distances,
                target,
                x[:0],
                totals[offsets[clip] :],
            )


@kernel
def attend_across(
    queries: Array, keys: Packed, values: Packed, length: int, watched: Array, out: Array, seen: Array
) -> None:
    """Queries over one clip from `pack_heads`. The weights of each `watched` head are added to seen (rows, frames)."""
    biases, table = np.zeros((1, out.shape[2]), f32), _room(0, 0)
    for head in range(out.shape[1]):
        head_keys, head_values = (keys[0][head], keys[1][head]), (values[0][head], values[1][head])
        weights = seen if watched[head] else seen[:0]
        _attend(
            queries,
            head,
            head_keys,
            head_values,
            length,
            length + len(queries),
            0,
            biases,
            table,
            out,
            weights,
            seen[:0],
        )


@kernel
def attend_back(qkv: Array, past: Array, lines: Array, lengths: Array, out: Array) -> None:
    """Each row's query over the entries lines[row, : lengths[row]] of past (entries, 2, heads, size), in floats.

    A row's own key and value, from qkv (rows, 3, heads, size), are first stored in the last of those.
    """
    rows, heads, size = out.shape
    for row in range(rows):
        source, target = qkv[row, 1:].ravel(), past[lines[row, lengths[row] - 1]].ravel()
        for i in range(len(source)):
            target[i] = source[i]
    out[:] = 0
    for row in range(rows):
        weights = np.empty((heads, lengths[row]), f32)
        for j in range(lengths[row]):
            for head in range(heads):
                query, key, total = qkv[row, 0, head], past[lines[row, j], 0, head], f32(0)
                for i in range(size):
                    total += query[i] * key[i]
                weights[head, j] = total * f32(size**-0.5)
        for head in range(heads):
            scores, largest, total = weights[head], weights[head].max(), f32(0)
            for j in range(len(scores)):
                scores[j] = exp(scores[j] - largest)
                total += scores[j]
            scores /= total
        for j in range(lengths[row]):
            for head in range(heads):
                value, target, weight = past[lines[row, j], 1, head], out[row, head], weights[head, j]
                for i in range(size):
                    target[i] += weight * value[i]
