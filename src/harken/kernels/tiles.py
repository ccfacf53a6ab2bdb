"""The innermost loop of a matrix product: ROWS x PANEL sums held in vector registers.

LLVM does not find the int8 dot-product instructions by itself, so this one loop is spelled out
with llvmlite. All else around it is ordinary numba. Operands are addresses and strides in bytes.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from harken.kernels.jit import INSTRUCTION_SET

LANES, VECTORS = (16, 4) if INSTRUCTION_SET == "avx512vnni" else (8, 2)
ROWS = 6
PANEL = LANES * VECTORS
STEP = 4 * PANEL
"""Bytes of the right operand that one step reads: two int16, or four int8, for each column."""

NARROW_SUMS = INSTRUCTION_SET == "avx2"
"""Without VNNI, products are summed in 16 bits; `quantize` keeps them in range."""

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_BYTES = ir.VectorType(_I8, 4 * LANES)
_SHORTS = ir.VectorType(ir.IntType(16), 2 * LANES)
_INTS = ir.VectorType(_I32, LANES)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_CELLS = [(row, vector) for row in range(ROWS) for vector in range(VECTORS)]


class _Code:
    """Shorthand for the few instructions that a tile needs."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder

    def call(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, signature, f"llvm.{name}")
        return self.builder.call(function, arguments)

    def address(self, base: ir.Value, *offsets: tuple[ir.Value, int]) -> ir.Value:
        """`base` plus the product of each pair."""
        for count, size in offsets:
            base = self.builder.add(base, self.builder.mul(count, _I64(size)))
        return base

    def at(self, kind: ir.Type, base: ir.Value, *offsets: tuple[ir.Value, int]) -> ir.Value:
        return self.builder.inttoptr(self.address(base, *offsets), kind.as_pointer())

    def vector(self, kind: ir.Type, matrix: Sequence[ir.Value], row: int, index: int) -> ir.Value:
        """`matrix` is an address and a stride."""
        return self.at(kind, matrix[0], (matrix[1], row), (_I64(index), 4 * LANES))

    def load(self, pointer: ir.Value) -> ir.Value:
        return self.builder.load(pointer, align=1)

    def spread(self, pointer: ir.Value, kind: ir.Type) -> ir.Value:
        """Four bytes, in every lane."""
        first = self.builder.insert_element(_INTS(None), self.load(pointer), _I32(0))
        return self.builder.bitcast(self.builder.shuffle_vector(first, first, _INTS(None)), kind)

    def prefetch(self, pointer: ir.Value) -> None:
        self.call("prefetch.p0", ir.VoidType(), pointer, _I32(0), _I32(2), _I32(1))

    def sums(
        self,
        start: list[ir.Value],
        multiply_add: Callable[[ir.Value, ir.Value, ir.Value], ir.Value],
        operands: list[ir.Value],
        ahead: ir.Value | None = None,
    ) -> list[ir.Value]:
        """One vector for each of _CELLS. A step spreads four bytes of each left row over a right row."""
        builder, kind = self.builder, start[0].type
        (left, left_stride, right, steps), right_stride = operands, _I64(STEP)
        totals = [cgutils.alloca_once_value(builder, start[vector]) for _, vector in _CELLS]
        with cgutils.for_range(builder, steps) as loop:
            if ahead is not None:
                self.prefetch(self.at(_I8, ahead, (loop.index, STEP // 4)))
            right_row = builder.add(right, builder.mul(loop.index, right_stride))
            columns = [self.load(self.vector(kind, (right_row, right_stride), 0, v)) for v in range(VECTORS)]
            for row in range(ROWS):
                spread = self.spread(self.at(_I32, left, (left_stride, row), (loop.index, 4)), kind)
                for total, column in zip(totals[row * VECTORS :], columns, strict=False):
                    builder.store(multiply_add(builder.load(total), spread, column), total)
        return [builder.load(total) for total in totals]

    def dot16(self, total: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
        if not NARROW_SUMS:
            return self.call(f"x86.avx512.vpdpwssd.{32 * LANES}", _INTS, total, left, right)
        left, right = self.builder.bitcast(left, _SHORTS), self.builder.bitcast(right, _SHORTS)
        return self.builder.add(total, self.call("x86.avx2.pmadd.wd", _INTS, left, right))

    def dot(self, total: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
        if not NARROW_SUMS:
            return self.call(f"x86.avx512.vpdpbusd.{32 * LANES}", _INTS, total, left, right)
        left, right = self.builder.bitcast(left, _BYTES), self.builder.bitcast(right, _BYTES)
        return self.builder.add(total, self.call("x86.avx2.pmadd.ub.sw", _SHORTS, left, right))

    def widen(self, total: ir.Value) -> ir.Value:
        return self.call("x86.avx2.pmadd.wd", _INTS, total, _SHORTS(1)) if NARROW_SUMS else total


def _int16_tile(_: Any, left: Any, left_stride: Any, right: Any, steps: Any, out: Any, out_stride: Any) -> Any:
    """out (ROWS, PANEL) float32 = left (ROWS, 2 * steps) int16 @ right (steps, PANEL, 2) int16."""

    def generate(_: Any, builder: ir.IRBuilder, __: Any, arguments: tuple[ir.Value, ...]) -> None:
        code, (*operands, out, stride) = _Code(builder), arguments
        for cell, total in zip(_CELLS, code.sums([_INTS(None)] * VECTORS, code.dot16, operands), strict=True):
            builder.store(builder.sitofp(total, _FLOATS), code.vector(_FLOATS, (out, stride), *cell), align=1)

    return types.void(*[types.int64] * 6), generate


def _int8_tile(_: Any, rows: Any, panel: Any, scales: Any, residual: Any, out: Any) -> Any:
    """out (ROWS, PANEL) float32 = residual + rows @ panel * row scales * column scales + bias, all within registers.

    Each argument is a tuple. `rows` (uint8), `residual` and `out` are an address and a stride. `panel` (int8) is its
    address, its blocks, their steps, and where a quarter of a panel's worth is to be fetched into the cache meanwhile;
    a block is a step of starting sums, then the weights. `scales` are the addresses of the last three terms.
    """

    def generate(_: Any, builder: ir.IRBuilder, __: Any, arguments: tuple[ir.Value, ...]) -> None:
        code, step, kind = _Code(builder), _I64(STEP), _SHORTS if NARROW_SUMS else _INTS
        (left, stride), (right, blocks, steps, ahead), (by_row, *by_column), residual, out = (
            cgutils.unpack_tuple(builder, argument) for argument in arguments
        )
        for cell in _CELLS:
            code.prefetch(code.vector(_I8, out, *cell))
            code.prefetch(code.vector(_I8, residual, *cell))
        totals = [cgutils.alloca_once_value(builder, _INTS(None)) for _ in _CELLS]
        with cgutils.for_range(builder, blocks if NARROW_SUMS else _I64(1)) as loop:
            done = builder.mul(loop.index, steps)
            block, later = (code.address(base, (done, STEP), (loop.index, STEP)) for base in (right, ahead))
            start = [code.load(code.vector(kind, (block, step), 0, v)) for v in range(VECTORS)]
            operands = [code.address(left, (done, 4)), stride, builder.add(block, step), steps]
            for total, part in zip(totals, code.sums(start, code.dot, operands, later), strict=True):
                builder.store(builder.add(builder.load(total), code.widen(part)), total)
        for (row, vector), total in zip(_CELLS, totals, strict=True):
            scale, bias = (code.load(code.vector(_FLOATS, (base, step), 0, vector)) for base in by_column)
            factor = code.spread(code.at(_I32, by_row, (_I64(row), 4)), _FLOATS)
            scaled = builder.fmul(builder.fmul(builder.sitofp(builder.load(total), _FLOATS), factor), scale)
            result = builder.fadd(builder.fadd(scaled, bias), code.load(code.vector(_FLOATS, residual, row, vector)))
            builder.store(result, code.vector(_FLOATS, out, row, vector), align=1)

    return types.void(rows, panel, scales, residual, out), generate


int16_tile: Callable[..., None] = intrinsic(_int16_tile)
int8_tile: Callable[..., None] = intrinsic(_int8_tile)
