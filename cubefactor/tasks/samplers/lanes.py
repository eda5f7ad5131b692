"""A float32 SIMD vector that kernels use like a number, so that each lane can work on a column of its own.

numba vectorises loops but not straight-line code, and it cannot ask whether any lane of a vector is set.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import models, overload, register_model

from cubefactor.tasks.simd import LANES

intrinsic: Any = extending.intrinsic  # its annotations count the typing context as an argument of each call

WIDTH = 2 * LANES  # two registers a step hide each other's latency
_VECTOR, _LANE = ir.VectorType(ir.FloatType(), WIDTH), ir.IntType(32)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _vectors(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> list[ir.Value]:
    """The arguments, with each scalar copied into every lane."""

    def spread(value: ir.Value, kind: Any) -> ir.Value:
        first = builder.insert_element(_VECTOR(None), context.cast(builder, value, kind, types.float32), _LANE(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_LANE, WIDTH)(None))

    typed = zip(arguments, signature.args, strict=True)
    return [value if isinstance(kind, _Lanes) else spread(value, kind) for value, kind in typed]


def _row(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> ir.Value:
    tile = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(builder.bitcast(tile.data, _VECTOR.as_pointer()), [arguments[1]])


@intrinsic
def load(_: Any, tile: Any, row: Any) -> Any:
    """One row of a (rows, WIDTH) tile."""
    return _Lanes()(tile, types.intp), lambda *site: site[1].load(_row(*site), align=4)


@intrinsic
def store(_: Any, tile: Any, row: Any, value: Any) -> Any:
    def emit(*site: Any) -> None:
        site[1].store(site[3][2], _row(*site), align=4)

    return types.void(tile, types.intp, value), emit


@intrinsic
def where_less(_: Any, left: Any, right: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen if left < right else otherwise`, lane by lane."""

    def emit(*site: Any) -> ir.Value:
        a, b, yes, no = _vectors(*site)
        return site[1].select(site[1].fcmp_ordered("<", a, b), yes, no)

    return _Lanes()(left, right, chosen, otherwise), emit


@intrinsic
def any_less(_: Any, left: Any, right: Any) -> Any:
    def emit(*site: Any) -> ir.Value:
        builder, bits = site[1], ir.IntType(WIDTH)
        return builder.icmp_unsigned("!=", builder.bitcast(builder.fcmp_ordered("<", *_vectors(*site)), bits), bits(0))

    return types.boolean(left, right), emit


def _define(operation: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return _Lanes()(a, b), lambda *site: getattr(site[1], instruction)(*_vectors(*site), flags=["contract"])

    @overload(operation)
    def _(a: Any, b: Any) -> Any:
        def lanewise(a: Any, b: Any) -> Any:
            return apply(a, b)

        return lanewise if _Lanes() in (a, b) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
