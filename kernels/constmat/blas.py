"""The vendors' GEMM, for a dense matrix on a chip without matrix cores for its type.

They are column-major, so C = A B is asked for as C' = B' A'. Each returns NotImplemented where it cannot serve.
"""

import threading
from typing import Any

import numpy as np

from .problem import Array, Problem

_own = threading.local()  # a handle may be used by one thread at a time


def _once(key: object, make: Any) -> Any:
    kept = vars(_own).setdefault("kept", {})
    if key not in kept:
        kept[key] = make()
    return kept[key]


def _arguments(problem: Problem, a: int, b: Any, c: Any, n: int, ldb: int, ldc: int) -> tuple[Array, list[int]]:
    """Those after the two transposes. Two point into the array, which must outlive the call."""
    (m, k), scalars = problem.a.shape, np.array([1, problem.beta], problem.a.dtype)
    alpha, (b, c) = scalars.__array_interface__["data"][0], (x.__cuda_array_interface__["data"][0] for x in (b, c))
    return scalars, [n, m, k, alpha, b, ldb, a, k, alpha + problem.size, c, ldc]


def _are_on_a_device(*arrays: Any) -> bool:
    return all(hasattr(array, "__cuda_array_interface__") for array in arrays)


def hipblas(problem: Problem, b: Any, c: Any, n: int, ldb: int, ldc: int, stream: int) -> Any:
    try:
        from hip import hip, hipblas

        device = _checked(hip.hipGetDevice())
        handle = _once(("hip", device), lambda: _checked(hipblas.hipblasCreate()))
    except (ImportError, RuntimeError):  # the bindings, or the library
        return NotImplemented
    if not _are_on_a_device(b, c):
        return NotImplemented

    def upload() -> int:
        address = _checked(hip.hipMalloc(problem.a.nbytes))
        _checked(hip.hipMemcpyHtoD(address, problem.a, problem.a.nbytes))
        return int(address)

    _alive, arguments = _arguments(problem, _once((problem, device), upload), b, c, n, ldb, ldc)
    plain = hipblas.hipblasOperation_t.HIPBLAS_OP_N
    _checked(hipblas.hipblasSetStream(handle, stream))
    _checked((hipblas.hipblasDgemm if problem.size == 8 else hipblas.hipblasSgemm)(handle, plain, plain, *arguments))
    return None


def cublas(problem: Problem, b: Any, c: Any, n: int, ldb: int, ldc: int, stream: int) -> Any:
    try:
        import cupy
        from cupy.cuda import cublas
    except ImportError:
        return NotImplemented
    if not _are_on_a_device(b, c):
        return NotImplemented
    with cupy.asarray(c).device as device, cupy.cuda.ExternalStream(stream):
        a = _once((problem, device.id), lambda: cupy.array(problem.a, blocking=True))
        _alive, arguments = _arguments(problem, a.data.ptr, b, c, n, ldb, ldc)
        gemm = cublas.dgemm if problem.size == 8 else cublas.sgemm
        gemm(device.cublas_handle, cublas.CUBLAS_OP_N, cublas.CUBLAS_OP_N, *arguments)
    return None


def _checked(answer: tuple[Any, ...]) -> Any:
    status, *results = answer
    if status:
        raise RuntimeError(f"HIP's library gave {status.name}")
    return results[0] if results else None
