"""Get a case's answer from the project's Python: its inputs, and the outputs that the reference function expects.

A check and the test of whether its pass still holds both come through here, so they see the same answer.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hipkiln.baselines.rows import Sketch
from hipkiln.checks.correctness import tolerance
from hipkiln.core import usercode
from hipkiln.core.dtypes import DTYPES
from hipkiln.errors import KilnError
from hipkiln.execution import inputs as case_inputs
from hipkiln.execution.inputs import Array
from hipkiln.execution.jobs import AnswerRequest, AnswerSummary

Outputs = Mapping[str, Array]
_SKETCH_SUMS = 8
_FINEST_UNIT = 1e-11  # in a finer one, a sketch's sums would outgrow a float64's digits


class Answer(NamedTuple):
    inputs: Mapping[str, Any]
    custom: Mapping[str, Any]  # what the `inputs` function returned
    expected: Outputs  # in the shapes that the reference gave; empty if the reference is a variant
    rng: np.random.Generator  # as the inputs have left it


def summarize_all(requests: Sequence[AnswerRequest], root: Path) -> list[AnswerSummary | str]:
    """Return the summary of each request's answer, or the error that the project's Python gave."""
    usercode.ignore_bytecode()
    summaries: list[AnswerSummary | str] = []
    for request in requests:
        try:
            with np.errstate(all="ignore"):
                answer = make_answer(request, root)
                summaries.append(AnswerSummary(compute_digest(request, answer), compute_sketch(request, answer)))
        except KilnError as error:
            summaries.append(str(error))
    return summaries


def make_answer(request: AnswerRequest, root: Path) -> Answer:
    """Draw a case's inputs, and call the reference function on them if there is one."""
    case = request.case
    rng = case_inputs.make_generator(request.kernel, case)
    custom: Any = {}
    if request.inputs:
        custom = case_inputs.call_user_function(
            request.inputs, root, {**case.scalars, **case.extras}, request.values, rng
        )
    inputs = case_inputs.make_inputs(request.arguments, case, {}, custom, rng)
    return Answer(inputs, custom, call_reference(request, root, inputs) if request.reference else {}, rng)


def call_reference(request: AnswerRequest, root: Path, inputs: Mapping[str, Any]) -> Outputs:
    """Return the reference function's outputs as arrays. Raises KilnError if it gives anything else."""
    reference, case = request.reference, request.case
    assert reference
    required = {**case_inputs.copy_arrays(inputs), **case.extras}
    returned = case_inputs.call_user_function(reference, root, required, {**request.values, **case.scalars})
    outputs = {each.name: each for each in request.arguments if each.direction != "in" and each.name not in case.nulls}
    if not isinstance(returned, Mapping) or outputs.keys() - returned.keys():
        raise KilnError(f"{reference} must return a dict with {', '.join(outputs)}")
    expected = {}
    for name, argument in outputs.items():
        is_table = argument.dtype == "ptr" and isinstance(returned[name], list)
        with usercode.report_failure(f"{case}: {reference} gave no array for {name}", root):
            expected[name] = _join(returned[name]) if is_table else np.array(returned[name])
        if expected[name].dtype.kind in "OUSc":
            raise KilnError(f"{case}: {reference} gave no real number in {name}")
    return expected


def fit_shapes(request: AnswerRequest, expected: Outputs, outputs: Outputs) -> Outputs:
    """Return the reference's outputs in the shapes of the kernel's. Raises KilnError if they have others."""
    for name, output in outputs.items():
        shape = expected[name].shape
        is_lone_number = shape == () and output.size == 1
        if shape != output.shape and not is_lone_number:
            raise KilnError(f"{request.case}: {request.reference} gave {name} the shape {shape}, not {output.shape}")
    return {name: expected[name].reshape(output.shape) for name, output in outputs.items()}


def hash_values(values: Iterable[Any]) -> str:
    """Return a hash of the types, shapes and bits of arrays, lists of arrays and scalars."""
    result = hashlib.sha256()
    for value in values:
        for array in _list_arrays(value):
            result.update(f"{array.dtype.name}{array.shape}".encode())
            result.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        result.update(b";")
    return result.hexdigest()[:32]


def compute_digest(request: AnswerRequest, answer: Answer) -> str:
    """Return a hash of every bit of an answer that a check can see."""
    dtypes = {argument.name: argument.dtype for argument in request.arguments}
    # The last bits of a float64 differ between machines' BLAS libraries, and no narrower output can show them.
    rounded = [
        value.astype(np.float32) if DTYPES[dtypes[name]].kind == "float" and dtypes[name] != "f64" else value
        for name, value in answer.expected.items()
    ]
    return hash_values([*answer.inputs.values(), *rounded])


def compute_sketch(request: AnswerRequest, answer: Answer) -> Sketch:
    """Return a few numbers that are close for two answers which differ only in rounding."""
    dtypes = {argument.name: argument.dtype for argument in request.arguments}
    given = [(name, answer.inputs[name]) for name in sorted(answer.custom)]
    arrays = [(dtypes[name], value) for name, value in (*given, *answer.expected.items())]
    return _sketch(arrays, case_inputs.make_seed(request.kernel, request.case))


def _sketch(arrays: Iterable[tuple[str, Any]], seed: int) -> Sketch:
    """Return the sketch of arrays with their manifest types. It is stored in baselines/, so it may never change."""
    exact, terms = [], [np.zeros(0)]
    for dtype, value in arrays:
        for array in _list_arrays(value):
            element_type = tolerance.DTYPE_NAMES.get(array.dtype.name, "") if dtype == "ptr" else dtype
            unit = tolerance.default_rtol(element_type, [])
            if unit and array.size:
                wide = array.astype(np.float64)
                exact += [np.isnan(wide), np.isposinf(wide), np.isneginf(wide)]
                terms.append(_compress(np.where(np.isfinite(wide), wide, 0).ravel()) / max(unit, _FINEST_UNIT))
            else:
                exact.append(array)
    joined = np.concatenate(terms)
    positions = np.arange(joined.size, dtype=np.uint64) + np.uint64(seed)
    mixed = positions * positions * np.uint64(0x9E3779B97F4A7C15)
    signed = np.where(mixed >> np.uint64(63), -joined, joined)
    sums = tuple(float(signed[first::_SKETCH_SUMS].sum()) for first in range(_SKETCH_SUMS))
    return Sketch(hash_values(exact)[:16], joined.size, sums)


def _compress(values: Array) -> Array:
    """Return numbers that move by about x when one of the values moves by x times its own size, or the median's."""
    sizes = np.abs(values)
    scale = max(np.median(sizes), (sizes / sizes.size).sum() / 1024) or 1.0
    return np.append(np.arcsinh(values / scale), np.log(scale))


def _list_arrays(value: Any) -> list[Array]:
    """Return the arrays that an argument's value holds: none for a null pointer, and several for a table."""
    if value is None:
        return []
    return [np.asarray(item) for item in value] if isinstance(value, list) else [np.asarray(value)]


def _join(table: Iterable[Any]) -> Array:
    return np.concatenate([np.ravel(item) for item in table])
