"""What is probed, and what the probes conclude. These values travel to and from worker processes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from hipkiln.core.dtypes import DTYPES

Dims = tuple[int, int, int]
Scalars = Mapping[str, int | float]


class Parameter(NamedTuple):
    """One argument of a kernel, or a variable that it uses, or one field of either."""

    name: str
    label: str  # the name that says what it means: n, for the field p_n
    dtype: str  # `ptr` for an array whose elements have no type in a manifest
    offset: int  # among the bytes of the arguments, or of its variable
    is_array: bool
    is_const: bool
    is_table: bool  # whether it is declared as a pointer to pointers
    variable: str | None = None  # its symbol
    length: int | None = None  # of a variable that holds the elements itself

    @property
    def is_float(self) -> bool:
        return DTYPES[self.dtype].kind == "float"

    @property
    def element(self) -> str:
        """The type of the elements that the array is filled with."""
        return "u8" if self.dtype == "ptr" else self.dtype


class Hints(NamedTuple):
    """What a source's text says of one function's launch."""

    launched_blocks: Sequence[Dims] = ()  # by the host code beside it
    described_blocks: Sequence[Dims] = ()  # by comments, which may be about something else
    grids: Sequence[Sequence[str]] = ()  # an expression for each axis, or "" where it could not be read
    constants: Mapping[str, int] = {}  # that the host code passes for scalars
    has_dynamic_lds: bool = False
    reads_wave_size: bool = False
    tests_arch: bool = False
    is_from_library: bool = False  # whether the project's text never names it, as with a kernel of rocPRIM
    max_block: int = 1024  # on the archs that the emulator lacks, which get the launch of another


class Build(NamedTuple):
    arch: str
    wave_size: int
    max_block: int
    symbol: str
    code: bytes


class Variant(NamedTuple):
    name: str
    builds: Sequence[Build]
    hints: Hints


class Subject(NamedTuple):
    """A kernel to probe."""

    name: str
    function_name: str  # as in C++
    parameters: Sequence[Parameter]
    variants: Sequence[Variant]  # the most general is first


class Fill(NamedTuple):
    """How an array gets its contents: by a function of fills.py with these options, or else as the gate would."""

    function: str = ""
    options: tuple[tuple[str, Any], ...] = ()
    is_table: bool = False  # then the array holds addresses, of arrays that get the contents

    @property
    def is_indices(self) -> bool:
        return self.function == "make_indices"


RANDOM = Fill()
PACKED = Fill("make_packed")
POSITIVE = Fill("make_positive", (("most", 0.75),))
SMALL = Fill("make_positive", (("most", 0.05),))


def fill_with_indices(first: int, period: int) -> Fill:
    return Fill("make_indices", (("first", first), ("period", period)))


def fill_with_layout(period: int, exponents_at: Sequence[int]) -> Fill:
    return Fill("make_packed", (("period", period), ("exponents_at", tuple(exponents_at))))


class Call(NamedTuple):
    """All that one launch is given."""

    scalars: Scalars
    fills: Mapping[str, Fill]
    block: Dims
    grid: Dims = (1, 1, 1)
    lds: int = 0
    draw: int = 0  # which set of random contents it gets


class Size(NamedTuple):
    text: str  # an expression of the scalars
    value: int  # in the guessed case
    is_general: bool = True  # False for a number that holds for the guessed case alone


class Launch(NamedTuple):
    grid: Sequence[Size]
    block: Dims
    lds: Size


class ArrayGuess(NamedTuple):
    dtype: str
    direction: str  # in, out or inout
    length: Size
    fill: Fill
    item_bytes: int = 0  # of each array that a table points to


class VariantGuess(NamedTuple):
    launches: Mapping[Build, Launch]  # the probed build's is first; the builds have no code here
    outputs: Mapping[str, Any]  # on contents that every kernel with this signature gets
    rtol: float  # that its arithmetic calls for, and in the end that of its reference too
    has_gaps: bool  # whether it skips elements between those that it writes, as it may under a wrong guess
    has_fault: bool  # whether every guess met the same fault, which the gate will then show


class Reference(NamedTuple):
    arch: str
    variant: str | None = None
    kernel: str | None = None


class Guess(NamedTuple):
    """A runnable entry."""

    scalars: Scalars
    arrays: Mapping[str, ArrayGuess]
    variants: Mapping[str, VariantGuess | str]  # or why a variant has no launch
    nonfinite: Sequence[str] = ()  # the outputs with NaN or infinity
    incomparable: str = ""  # why its outputs may rightly differ between archs
    reference: Reference | None = None
    is_quantized: bool = False  # whether it rounds floats to narrow integers
