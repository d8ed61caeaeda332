"""The processor's hint to load memory early, which numba does not offer."""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.extending import intrinsic

from ame_sql.policy.search.fixed_point import Integers


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        flags = [ir.IntType(32)(flag) for flag in (0, 3, 1)]  # to read, into every cache, as data
        shape = ir.FunctionType(ir.VoidType(), [address.type, *(flag.type for flag in flags)])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [address.type], shape)
        builder.call(hint, [address, *flags])

    return types.void(array, types.intp), emit


prefetch = cast(Callable[[Integers, int], None], intrinsic(_prefetch))
