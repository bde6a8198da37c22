"""The work that is sent to a worker, and what comes back. All of it is plain data, so it can cross machines."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hipkiln.baselines.rows import Recipe, Sketch
from hipkiln.chips.catalogue import Chip
from hipkiln.codeobject.artifact import Artifact, KernelResources
from hipkiln.codeobject.coverage import KernelCoverage
from hipkiln.core.usercode import Function
from hipkiln.execution.cases import Case
from hipkiln.execution.large_shapes import LargeShape
from hipkiln.results.model import Status
from hipkiln.results.reasons import Explanation
from hipkiln.runtime.routes import Argument
from hipkiln.spec.model import Tolerance


class AnswerRequest(NamedTuple):
    """All that the project's Python is given to make a case's answer: its inputs, and the expected outputs."""

    kernel: str
    arguments: Sequence[Argument]  # with numbers for sizes
    case: Case
    inputs: Function | None
    reference: Function | None  # None unless the reference is a function
    values: Mapping[str, Any]  # from for_each


class AnswerSummary(NamedTuple):
    digest: str  # changes with any bit that a check can see
    sketch: Sketch


class CaseBits(NamedTuple):
    """Hashes of a case's inputs, and of the outputs that a candidate gave for them."""

    inputs: str
    outputs: str


class BuiltKernel(NamedTuple):
    """Some built candidates of one kernel on one arch, as a worker needs them to launch."""

    arch: str
    chip: Chip
    kernel: str
    candidates: Sequence[str]
    package: Mapping[str, str]  # a dispatch package for these alone, by file name
    artifacts: Sequence[Artifact]
    waived_checks: Mapping[str, Mapping[str, str]]  # the reason for each, by candidate and then by check


class CompiledReference(NamedTuple):
    """Code whose outputs are the expected ones. A case goes to the first of its candidates that takes it."""

    name: str
    code: BuiltKernel
    is_emulated: bool  # even if the candidate runs on a GPU
    checked_candidate: str | None = None  # the one that is being checked, if it may be among them

    def __str__(self) -> str:
        return self.name


class CheckContent(NamedTuple):
    """All that decides a correctness check but for what the project's Python returns, and so a cached pass's key."""

    code: BuiltKernel
    candidate: str
    cases: Sequence[Case]
    fixed_scalars: Sequence[str]  # the cases were chosen by these, so the `inputs` function may not change them
    values: Mapping[str, Any]  # from for_each
    reference: Function | CompiledReference | None  # without one, only faults are looked for
    inputs: Function | None
    compare: Function | None
    tolerance: Mapping[str, Tolerance]
    nonfinite: Sequence[str]  # the outputs in which NaN and infinity are meant
    large_shapes: Sequence[LargeShape] = ()


class CheckJob(NamedTuple):
    """A correctness check, with where to run it."""

    content: CheckContent
    requests: Sequence[AnswerRequest]  # one for each case
    root: Path
    paths: Mapping[str, str]  # of the objects and the constant buffers, by hash
    gpu: str | None  # None for the emulator
    wants_sketches: bool = False  # another machine will compare its own answers with these; large cases make that slow


class ErrorMap(NamedTuple):
    """A picture of where an output is wrong.

    A mark is `.` right, `x` wrong, `u` never written, `n` not finite, `/` partly wrong, or a space past the end.
    """

    output: str
    shape: list[int]
    width: int  # elements in a row, which for a vector is not its length
    block: tuple[int, int]  # the rows and columns of elements that one mark stands for
    rows: list[str]
    case: str = ""
    worst: Sequence[int] = ()  # the index of the element that is furthest off


class FaultPlace(NamedTuple):
    kind: str  # the fault's message without its numbers
    symbol: str
    offset: int  # of the instruction, in its object's code
    other_offset: int | None = None  # of the fault's other side, such as the earlier access of a race


class CheckOutcome(NamedTuple):
    status: Status
    explanations: Sequence[Explanation]
    fault_places: Mapping[int, FaultPlace] = {}  # by the position of the fault's explanation
    opened_files: Sequence[str] = ()  # the project's files that its Python read, if it has a `compare` function
    counters: Mapping[str, int] = {}  # the emulator's, over the first draw of all cases
    is_verdict: bool = True  # false if the check itself could not be made, so that it says nothing of the kernel
    error_map: ErrorMap | None = None
    answers: Mapping[str, str] = {}  # the digests of those that the outcome rests on, by case
    sketches: Mapping[str, Sketch] = {}  # of the same answers, if the job wants them
    bits: Mapping[str, CaseBits] = {}  # by case
    compared: bytes = b""  # the arrays that a `compare` function has accepted, so that it can be asked again
    coverage: Sequence[KernelCoverage] = ()  # of a pass on the emulator


class Workload(NamedTuple):
    """A kernel's arguments at one shape. Launches with the same workload share their buffers."""

    digest: str
    kernel: str
    arguments: Sequence[Argument]  # with numbers for sizes
    case: Case
    inputs: Function | None
    values: Mapping[str, Any]  # from for_each


class TimedLaunch(NamedTuple):
    """A candidate at one shape, ready to be timed."""

    name: str
    workload: Workload
    recipe: Recipe
    paths: Mapping[str, str]  # of the objects and the constant buffers, by hash
    resources: Sequence[KernelResources]  # of each of the recipe's steps
