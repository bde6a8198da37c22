"""Decide for each element of an output whether it is right, and describe those that are not."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from hipkiln.checks.correctness import error_map, patterns
from hipkiln.checks.correctness.patterns import ComparedOutput
from hipkiln.checks.correctness.run_case import poison_byte
from hipkiln.core.dtypes import DTYPES, finfo
from hipkiln.execution.inputs import Array
from hipkiln.execution.jobs import ErrorMap
from hipkiln.spec.model import Tolerance

# Several roundings in the narrow types, and the error of a long sum taken in order in the wide ones
RELATIVE = {"f64": 1e-12, "f32": 5e-5, "f16": 4e-3, "bf16": 3e-2, "f8": 0.25}
DTYPE_NAMES = {dtype.numpy: name for name, dtype in DTYPES.items()}  # by NumPy's name
_WIDEST_RANGE = 1024  # the most by which a row's large elements may raise the scale above a typical element's size


class Mismatch(NamedTuple):
    rank: int  # of its pattern: the lowest tells most
    text: str
    error_map: ErrorMap | None = None
    output: str = ""
    summary: str = ""  # in one line


def default_rtol(output_dtype: str, input_dtypes: Iterable[str]) -> float:
    """Return the relative tolerance of the coarsest float type involved, or 0 for an integer output."""
    output_kind = "f8" if output_dtype.startswith("f8") else output_dtype
    if output_kind not in RELATIVE:
        return 0
    input_kinds = ["f16" if dtype.startswith("f8") else dtype for dtype in input_dtypes]  # an fp8 is exact in f16
    return max(RELATIVE.get(kind, 0) for kind in (output_kind, *input_kinds))


def find_unwritten(got: Array) -> Array:
    """Return a mask of the elements that still hold the poison."""
    poison = int.from_bytes([poison_byte(got.dtype)] * got.itemsize, "little")
    return np.asarray(got.view(f"u{got.itemsize}") == poison)


def compute_allowed_error(
    got: Array, expected: Array, tolerance: Tolerance, default: float, sensitivity: Array | None
) -> Array:
    """Return how far each element may be off. `default` is the rtol to use if the tolerance has none.

    A sum that cancels is no more accurate than its terms. So the absolute part follows each element's `sensitivity`:
    how far it moves when the inputs do. One bound for the whole array would let outliers hide errors elsewhere.
    """
    size = np.abs(expected.astype(np.float64, copy=False))
    size = np.where(np.isfinite(size), size, 0)
    rtol = default if tolerance.rtol is None else tolerance.rtol
    if tolerance.exact:
        return np.zeros(size.shape)
    if tolerance.atol is not None:
        return rtol * size + tolerance.atol
    if got.dtype.kind in "iub":
        return np.asarray(rtol * size)
    if sensitivity is None:
        sensitivity = _compute_row_scales(size)
    scale = np.maximum(sensitivity, np.median(size))
    limits = finfo(got.dtype)
    smallest = float(limits.tiny if got.itemsize > 2 else limits.smallest_subnormal)
    return np.asarray(rtol * (size + scale) + smallest)


def find_right_elements(got: Array, expected: Array, allowed: Array, exact: bool) -> Array:
    """Return a mask of the elements that are within the allowed error, or have the very bits if `exact`."""
    is_integer = got.dtype.kind in "iub"
    rounded = expected.astype(got.dtype, copy=False)
    actual, wanted = got.astype(np.float64, copy=False), expected.astype(np.float64, copy=False)
    is_close = np.abs(actual - wanted) <= allowed
    if exact:
        right = got.view(f"u{got.itemsize}") == rounded.view(f"u{got.itemsize}")
    elif is_integer:  # 64 bits do not fit in a float
        right = (got == rounded) | (is_close & (allowed > 0))
    else:
        right = is_close | (actual == rounded.astype(np.float64, copy=False))
    if is_integer:
        return np.asarray(right)
    both_nan = np.isnan(actual) & np.isnan(wanted)
    return np.asarray((right | both_nan) & ~find_unwritten(got))


def find_mismatch(
    name: str, got: Array, expected: Array, allowed: Array, exact: bool, before: Array | None
) -> Mismatch | None:
    """Describe an output's wrong elements, or return None if it has none. `before` is what an `inout` array held."""
    wrong = ~find_right_elements(got, expected, allowed, exact)
    if not wrong.any():
        return None
    unwritten = find_unwritten(got)
    actual, wanted = got.astype(np.float64), expected.astype(np.float64)
    excess = np.nan_to_num(np.abs(actual - wanted) / np.maximum(allowed, 1e-300), nan=np.finfo(float).max)
    worst = np.unravel_index(np.argmax(np.where(wrong, excess, -1)), got.shape)
    if unwritten[worst]:
        shown = "never written"
    else:
        shown = str(got[worst].item()) if got.dtype.kind in "iub" else f"{actual[worst]:.9g}"
    lines = [
        f"{np.count_nonzero(wrong)} of {got.size} elements of {name} are wrong",
        f"worst: {name}{list(map(int, worst))} is {shown}, expected {wanted[worst]:.9g} within {allowed[worst]:.2g}",
        f"cosine similarity {_compute_cosine(actual, wanted):.6f}",
    ]
    comparisons = [ComparedOutput(actual, wanted, allowed, wrong, unwritten & wrong)]
    if before is not None:  # a kernel that adds to its output shows its pattern in what it added
        start = before.astype(np.float64)
        comparisons.append(
            ComparedOutput(actual - start, wanted - start, 2 * allowed, wrong, (actual == start) & wrong)
        )
    pattern = min(map(patterns.find_pattern, comparisons), key=lambda pattern: pattern.rank)
    if pattern.text:
        lines.append(f"pattern: {pattern.text}")
    picture = error_map.draw(name, wrong, unwritten, ~np.isfinite(actual))._replace(worst=list(map(int, worst)))
    return Mismatch(pattern.rank, "\n".join(lines), picture, name, f"{lines[0]}; {lines[-1 if pattern.text else 1]}")


def _compute_row_scales(size: Array) -> Array:
    """Return each row's root mean square, but not so far above a typical element that its errors would be hidden."""
    typical = np.maximum(np.median(size, axis=-1, keepdims=True), np.median(size[size > 0]) if size.any() else 0)
    return np.minimum(np.sqrt(np.mean(size**2, axis=-1, keepdims=True)), _WIDEST_RANGE * typical)


def _compute_cosine(first: Array, second: Array) -> Any:
    """Return the cosine similarity of two arrays, in which an element that is not finite counts as 0."""
    vectors = [np.nan_to_num(array, posinf=0, neginf=0).ravel() for array in (first, second)]
    a, b = (vector / (np.abs(vector).max() or 1) for vector in vectors)  # so that no square overflows
    return a @ b / (np.linalg.norm(a) * np.linalg.norm(b) or 1)
