"""`prefetch(array, place)`: a kernel's hint of what it reads soon. Any place is harmless."""

from typing import Any

from streammetrics.kernels.jit import intrinsic


def _prefetcher(_context: Any, array: Any, place: Any) -> Any:
    from llvmlite import ir
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        address, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [address, word, word, word])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [address], shape)
        target = builder.bitcast(builder.gep(data, [args[1]]), address)
        builder.call(hint, [target, word(0), word(3), word(1)])  # to read, to keep, as data
        return context.get_dummy_value()

    return types.void(array, types.uint64), generate


prefetch = intrinsic(_prefetcher, python=lambda array, place: None)
