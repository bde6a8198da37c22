"""What each kernel must compute, in float64, and the inputs that cannot be plain random numbers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
HFQ4_GROUP = np.dtype([("scale", "<f4"), ("zero", "<f4"), ("nibbles", "u1", 128)])


def rmsnorm(x: Array, weight: Array, rows: int, cols: int, eps: float) -> dict[str, Array]:
    wide = x.astype(np.float64)
    return {"y": wide / np.sqrt((wide**2).mean(axis=1, keepdims=True) + eps) * weight}


def pack_hfq4g256(weights: Array) -> Array:
    groups = weights.reshape(len(weights), -1, 256)
    packed = np.empty(groups.shape[:2], HFQ4_GROUP)
    packed["zero"] = groups.min(axis=2)
    packed["scale"] = (groups.max(axis=2) - packed["zero"]) / 15
    steps = (groups - packed["zero"][..., None]) / np.maximum(packed["scale"], 1e-30)[..., None]
    levels = np.rint(steps).clip(0, 15).astype(np.uint8)
    packed["nibbles"] = levels[..., 0::2] | levels[..., 1::2] << 4
    return packed.view(np.uint8)


def unpack_hfq4g256(a: Array) -> Array:
    packed = a.view(HFQ4_GROUP)
    levels = np.stack([packed["nibbles"] & 15, packed["nibbles"] >> 4], axis=-1).reshape(*packed.shape, 256)
    weights: Array = packed["scale"][..., None].astype(np.float64) * levels + packed["zero"][..., None]
    return weights.reshape(len(a), -1)


def hfq4g256_weights(rng: np.random.Generator, m: int, k: int) -> dict[str, Array]:
    return {"a": pack_hfq4g256(rng.standard_normal((m, k), np.float32))}


def gemv_hfq4g256(a: Array, x: Array, m: int, k: int) -> dict[str, Array]:
    return {"y": unpack_hfq4g256(a) @ x.astype(np.float64)}


def gemm_f16(a: Array, b: Array, m: int, n: int, k: int) -> dict[str, Array]:
    return {"c": a.astype(np.float64) @ b.astype(np.float64).T}
