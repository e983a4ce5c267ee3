"""Numba decorators with an on-disk cache, and two LLVM intrinsics that numba does not provide."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core.caching import FunctionCache
from numba.core.cgutils import unpack_tuple
from numba.extending import intrinsic
from packaging.version import Version

from diagnostics.runtime.progress import record_compilation

_compile_callbacks: list[Callable[[], None]] = []
SIMD_LANE_COUNT = 16
# scikit-learn 1.10 changed how some trees handle missing values. The kernels reproduce the installed version.
SINCE_SKLEARN_1_10 = Version(version("scikit-learn")).release >= (1, 10)
uint64 = np.uint64  # for array indices: numba adds a negative-index check to every signed index
# Casts to a non-literal int64. Otherwise numba compiles the callee again for each literal value and integer type.
to_int64: Callable[[Any], int] = np.int64  # type: ignore[assignment]


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """A disk cache that, unlike numba's, tolerates a full disk and is invalidated by a change in a callee's file."""

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Write the compiled kernel to disk, ignoring I/O errors."""
        record_compilation()
        with suppress(OSError):
            super().save_overload(signature, compiled)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the cached kernel. On a cache miss, call and remove the compile callback, and return None."""
        compiled = super().load_overload(signature, context)
        while compiled is None and _compile_callbacks:
            _compile_callbacks.pop()()
        return compiled

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """Extend numba's cache key with the hash of this package's sources and the scikit-learn version flag."""
        return super()._index_key(signature, codegen), _hash_package_sources(), SINCE_SKLEARN_1_10


def set_compile_callback(callback: Callable[[], None]) -> None:
    """Register `callback` to be called once, the first time that a kernel is missing from the disk cache."""
    _compile_callbacks[:] = [callback]


@cache
def _hash_package_sources() -> str:
    """Return the SHA-256 digest of all Python files in this package."""
    source_paths = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in source_paths)).hexdigest()


def jit_kernel[F: Callable[..., Any]](function: F, **options: Any) -> F:
    """Compile `function` with numba, releasing the GIL and caching the machine code on disk."""
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", **options)
    with suppress(RuntimeError):  # raised if no cache directory is writable
        dispatcher._cache = _KernelCache(function)
    return cast(F, dispatcher)


def jit_no_alloc_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a kernel that allocates nothing, without reference counting, so that slices and calls have no cost."""
    return jit_kernel(function, _nrt=False)


def jit_inline[F: Callable[..., Any]](function: F, **options: Any) -> F:
    """Compile a non-allocating helper that is always inlined into kernels. It cannot be called from Python."""
    no_wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, numba.njit(function, forceinline=True, error_model="numpy", _nrt=False, **no_wrappers, **options))


def jit_inline_ir[F: Callable[..., Any]](function: F) -> F:
    """Like `jit_inline`, but inline `function` into numba's IR, so that it is never compiled on its own."""
    return jit_inline(function, inline="always")


def _define_select_branchless(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Define the intrinsic for `if_true if condition else if_false` as a select instruction, never a branch.

    It is meant for conditions that the CPU cannot predict.
    """

    def generate_ir(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        selected = builder.select(*arguments)
        selected.set_metadata("unpredictable", builder.module.add_metadata([]))
        return selected

    return if_true(numba.boolean, if_true, if_true), generate_ir


def _define_compare_simd_greater(_: Any, array: Any, start: Any, threshold: Any, is_nan_greater: Any) -> Any:
    """Define the intrinsic that compares SIMD_LANE_COUNT float32 values from `array[start]` on with `threshold`.

    It returns a bit mask whose bit i is set if value i is greater, or if it is NaN and `is_nan_greater` is true.
    """

    def generate_ir(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        array_value, offset, threshold_value, nan_flag = arguments
        pointer = _emit_vector_pointer(context, builder, array, array_value, offset, SIMD_LANE_COUNT)
        values = builder.load(pointer, align=4)
        thresholds = _emit_vector(builder, [threshold_value] * SIMD_LANE_COUNT)
        is_greater_or_nan = builder.fcmp_unordered(">", values, thresholds)
        is_greater = builder.fcmp_ordered(">", values, thresholds)
        mask = builder.select(nan_flag, is_greater_or_nan, is_greater)
        return builder.bitcast(mask, ir.IntType(SIMD_LANE_COUNT))

    return numba.uint16(array, numba.uint64, numba.float32, numba.boolean), generate_ir


def _define_add_simd(_: Any, array: Any, start: Any, addends: Any) -> Any:
    """Define the intrinsic that adds the tuple `addends` to the values from `array[start]` on, as one vector."""

    def generate_ir(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        array_value, offset, addend_values = arguments
        pointer = _emit_vector_pointer(context, builder, array, array_value, offset, len(addends))
        vector = _emit_vector(builder, unpack_tuple(builder, addend_values))
        builder.store(builder.fadd(builder.load(pointer, align=8), vector), pointer, align=8)

    return numba.void(array, numba.uint64, addends), generate_ir


def _emit_vector_pointer(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, lane_count: int) -> Any:
    """Emit LLVM IR for a pointer to `array[offset]`, cast to a vector of `lane_count` elements."""
    element_pointer = builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])
    vector_type = ir.VectorType(context.get_data_type(array_type.dtype), lane_count)
    return builder.bitcast(element_pointer, vector_type.as_pointer())


def _emit_vector(builder: Any, values: list[Any]) -> Any:
    """Emit LLVM IR that packs the scalar `values` into one vector."""
    vector = ir.VectorType(values[0].type, len(values))(ir.Undefined)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, ir.IntType(32)(lane))
    return vector


select_branchless: Callable[..., Any] = intrinsic(_define_select_branchless)
compare_simd_greater: Callable[..., Any] = intrinsic(_define_compare_simd_greater)
add_simd: Callable[..., Any] = intrinsic(_define_add_simd)
