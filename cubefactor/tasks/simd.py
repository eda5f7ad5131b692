"""The register tiles behind every matrix product, written as LLVM vector code.

BLAS packs its operands before it multiplies them, which costs as much as the product when one side is only k rows
thin. These tiles read float32 rows where they lie. Each holds up to ROWS x COLUMNS vectors of running totals in
registers, and fetches a little of the data that comes next at every step, so that memory and arithmetic overlap.
"""

from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

_CHOSEN_FEATURES = vars(config)["CPU_FEATURES"]  # NUMBA_CPU_FEATURES, which NUMBA_CPU_NAME=generic empties
_CPU_FEATURES = get_host_cpu_features() if _CHOSEN_FEATURES is None else _CHOSEN_FEATURES
LANES = 16 if "+avx512f" in _CPU_FEATURES else 8 if "+avx" in _CPU_FEATURES else 4
ROWS = 4 if LANES == 16 else 3  # what the register file holds beside one step's operands
COLUMNS = 4

_INDEX, _LANE = ir.IntType(64), ir.IntType(32)
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


def _call(builder: ir.IRBuilder, name: str, returns: ir.Type, *arguments: ir.Value) -> ir.Value:
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _prefetch(builder: ir.IRBuilder, address: ir.Value) -> None:
    read, into_second_level, data = _LANE(0), _LANE(2), _LANE(1)
    pointer = builder.inttoptr(address, cgutils.voidptr_t)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, read, into_second_level, data)


class _Emitter:
    """Writes one tile of a product `out += left · right`, whose corner is (row, column)."""

    def __init__(self, context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> None:
        self.builder = builder
        self.out, self.left, self.right = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:3], arguments[:3], strict=True)
        )
        self.row, self.column, ahead, self.pace = arguments[3:]
        idle = builder.icmp_signed("==", self.pace, _INDEX(0))  # prefetching an unmapped address is slow
        self.ahead = cgutils.alloca_once_value(
            builder, builder.select(idle, builder.ptrtoint(self.out.data, _INDEX), ahead)
        )

    def size(self, array: Any, axis: int) -> ir.Value:
        return self.builder.extract_value(array.shape, axis)

    def plus(self, index: ir.Value, offset: int) -> ir.Value:
        return self.builder.add(index, _INDEX(offset))

    def least(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.builder.select(self.builder.icmp_signed("<", a, b), a, b)

    def at(self, array: Any, row: ir.Value, column: ir.Value) -> ir.Value:
        return self.builder.gep(array.data, [self.builder.add(self.builder.mul(row, self.size(array, 1)), column)])

    def shuffle(self, a: ir.Value, b: ir.Value, lanes: list[int]) -> ir.Value:
        return self.builder.shuffle_vector(a, b, ir.VectorType(_LANE, len(lanes))(lanes))

    def splat(self, scalar: ir.Value) -> ir.Value:
        first = self.builder.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, _LANE(0))
        return self.shuffle(first, first, [0] * LANES)

    def first_lanes(self, count: ir.Value) -> ir.Value:
        lanes = ir.VectorType(_LANE, LANES)(list(range(LANES)))
        return self.builder.icmp_signed("<", lanes, self.splat(self.builder.trunc(count, _LANE)))

    def load(self, address: ir.Value, mask: ir.Value | None = None, kind: ir.Type = _VECTOR) -> ir.Value:
        address = self.builder.bitcast(address, kind.as_pointer())
        if mask is None:
            return self.builder.load(address, align=4)
        return _call(self.builder, f"llvm.masked.load.v{LANES}f32.p0", kind, address, _LANE(4), mask, kind(None))

    def add_to(self, address: ir.Value, value: ir.Value) -> None:
        total = self.builder.fadd(self.load(address, kind=value.type), value)
        self.builder.store(total, self.builder.bitcast(address, value.type.as_pointer()), align=4)

    def cases(self, count: ir.Value, most: int) -> Iterator[int]:
        """Branch on min(count, most), so that the code in each branch knows it as a constant."""
        after = self.builder.append_basic_block()
        switch = self.builder.switch(self.least(count, _INDEX(most)), after)
        for constant in range(1, most + 1):
            branch = self.builder.append_basic_block()
            switch.add_case(_INDEX(constant), branch)
            self.builder.position_at_end(branch)
            yield constant
            self.builder.branch(after)
        self.builder.position_at_end(after)

    def row_counts(self, most: int) -> Iterator[int]:
        return self.cases(self.builder.sub(self.size(self.left, 0), self.row), most)

    def totals(self, rows: int, columns: int) -> list[list[ir.Value]]:
        return [[cgutils.alloca_once_value(self.builder, _VECTOR(None)) for _ in range(columns)] for _ in range(rows)]

    def step(self, totals: list[list[ir.Value]], lefts: list[ir.Value], right: Callable[[int], ir.Value]) -> None:
        builder = self.builder
        for column in range(len(totals[0])):
            operand = right(column)
            for left, line in zip(lefts, totals, strict=True):
                total = _call(builder, f"llvm.fmuladd.v{LANES}f32", _VECTOR, left, operand, builder.load(line[column]))
                builder.store(total, line[column])
        ahead = builder.load(self.ahead)
        _prefetch(builder, ahead)
        builder.store(builder.add(ahead, self.pace), self.ahead)

    def sum_lanes(self, vectors: list[ir.Value]) -> ir.Value:
        """The sum of each of four vectors, as one vector of four. Shuffles within 128 bits are the cheap ones."""

        def fold(a: ir.Value, b: ir.Value, low: list[int], high: list[int]) -> ir.Value:
            halves = ([quad + lane for quad in range(0, LANES, 4) for lane in lanes] for lanes in (low, high))
            return self.builder.fadd(*(self.shuffle(a, b, lanes) for lanes in halves))

        first, second = (
            fold(a, b, [0, LANES, 1, LANES + 1], [2, LANES + 2, 3, LANES + 3]) for a, b in (vectors[:2], vectors[2:])
        )
        total = fold(first, second, [0, 1, LANES, LANES + 1], [2, 3, LANES + 2, LANES + 3])
        while (width := total.type.count) > 4:
            halves = (list(range(width // 2)), list(range(width // 2, width)))
            total = self.builder.fadd(*(self.shuffle(total, total, lanes) for lanes in halves))
        return total

    def inner(self, most_rows: int) -> ir.Value:
        builder, depth = self.builder, self.size(self.right, 1)
        last = self.plus(self.size(self.right, 0), -1)
        columns = [self.least(self.plus(self.column, c), last) for c in range(COLUMNS)]
        whole = builder.and_(depth, _INDEX(-LANES))

        def step(totals: list[list[ir.Value]], start: ir.Value, mask: ir.Value | None) -> None:
            lefts = [self.load(self.at(self.left, self.plus(self.row, r), start), mask) for r in range(len(totals))]
            self.step(totals, lefts, lambda c: self.load(self.at(self.right, columns[c], start), mask))

        for rows in self.row_counts(most_rows):
            totals = self.totals(rows, COLUMNS)
            with cgutils.for_range_slice(builder, _INDEX(0), whole, _INDEX(LANES)) as (start, _):
                step(totals, start, None)
            with builder.if_then(builder.icmp_signed("<", whole, depth)):
                step(totals, whole, self.first_lanes(builder.sub(depth, whole)))
            for r, line in enumerate(totals):
                sums = self.sum_lanes([builder.load(total) for total in line])
                self.add_to(self.at(self.out, self.plus(self.row, r), self.column), sums)
        return builder.load(self.ahead)

    def product(self, most_rows: int) -> ir.Value:
        builder = self.builder
        width = builder.sub(self.size(self.right, 1), self.column)

        def tile(rows: int, masks: list[ir.Value | None]) -> None:
            totals = self.totals(rows, len(masks))
            starts = [self.plus(self.column, c * LANES) for c in range(len(masks))]
            with cgutils.for_range(builder, self.size(self.right, 0)) as loop:
                weights = [builder.load(self.at(self.left, self.plus(self.row, r), loop.index)) for r in range(rows)]
                lefts = [self.splat(weight) for weight in weights]
                self.step(totals, lefts, lambda c: self.load(self.at(self.right, loop.index, starts[c]), masks[c]))
            for r, line in enumerate(totals):
                for start, total in zip(starts, line, strict=True):
                    self.add_to(self.at(self.out, self.plus(self.row, r), start), builder.load(total))

        for rows in self.row_counts(most_rows):
            with builder.if_else(builder.icmp_signed(">=", width, _INDEX(COLUMNS * LANES))) as (whole, edge):
                with whole:
                    tile(rows, [None] * COLUMNS)
                with edge:
                    for vectors in self.cases(builder.sdiv(self.plus(width, LANES - 1), _INDEX(LANES)), COLUMNS):
                        tile(rows, [None] * (vectors - 1) + [self.first_lanes(self.plus(width, (1 - vectors) * LANES))])
        return builder.load(self.ahead)


def _tile(emit: Callable[[_Emitter, int], ir.Value], rows: int) -> Any:
    @intrinsic
    def tile(_: Any, out: Any, left: Any, right: Any, row: Any, column: Any, ahead: Any, pace: Any) -> Any:
        if not all(array.layout == "C" and array.dtype == types.float32 for array in (out, left, right)):
            return None
        return types.intp(out, left, right, *[types.intp] * 4), lambda *site: emit(_Emitter(*site), rows)

    return tile


def _prefetch_line(_: Any, address: Any) -> Any:
    return types.none(types.intp), lambda _context, builder, _signature, arguments: _prefetch(builder, *arguments)


prefetch: Any = intrinsic(_prefetch_line)  # the cache line at an address, which need not be valid

# All prefetch from the address `ahead`, `pace` bytes a step, and return the address that they reached.
inner_tile = _tile(_Emitter.inner, ROWS)  # out[row:+ROWS, column:+COLUMNS] += left[:, :depth] @ right.T
product_tile = _tile(_Emitter.product, ROWS)  # out[row:+ROWS, column:+COLUMNS * LANES] += left @ right
row_tile = _tile(_Emitter.product, 1)  # the same, for one row
