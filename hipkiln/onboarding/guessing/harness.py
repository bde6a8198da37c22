"""Run one build of a kernel on buffers that are larger than it should need, and see which bytes it touches.

Each launch is undone afterwards, so all of them start from the same contents.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from hipkiln.core.dtypes import DTYPES, numpy_dtype
from hipkiln.emulator import abi, faults, library, limits, machine, printing, workers
from hipkiln.emulator.chip import describe_chip
from hipkiln.emulator.library import C
from hipkiln.emulator.memory import Buffer, Memory
from hipkiln.emulator.program import Program
from hipkiln.errors import Blocked, KernelFault
from hipkiln.execution.inputs import Array, make_random
from hipkiln.onboarding.guessing import fills
from hipkiln.onboarding.guessing.model import Build, Call, Dims, Fill, Parameter

BUFFER_BYTES = 4 << 20
ITEM_BYTES = 1 << 16  # of each array that a table points to
MOST_STEPS = 1_500_000  # instructions in a launch, once for each wave
_SLICE = 50_000
_DISTINCT_ELEMENTS = 40_009  # of a buffer, which repeats them. It is prime, so no two rows are alike.


class Fault(NamedTuple):
    check: str | None  # None for one that is always on, such as bounds
    message: str


class Run(NamedTuple):
    """What a launch did. An array that it did not read or write is not among `reads` or `writes`."""

    reads: Mapping[str, Array]  # a row for each range of bytes, with its start and its end, in order
    writes: Mapping[str, Array]
    outputs: Mapping[str, Array]  # the bytes of each written array, up to the last that was written
    steps: int
    bytes_read: int
    bytes_written: int
    barriers: int
    fault: Fault | None
    is_cut_short: bool

    @property
    def has_finished(self) -> bool:
        return not self.fault and not self.is_cut_short

    @property
    def touched(self) -> set[str]:
        return {*self.reads, *self.writes}

    def find_end(self, name: str) -> int:
        """Return the end of the furthest access to an array, in bytes."""
        return max((int(ranges[name][-1, 1]) for ranges in (self.reads, self.writes) if name in ranges), default=0)

    def touches_same_bytes(self, other: "Run") -> bool:
        return are_equal(self.reads, other.reads) and are_equal(self.writes, other.writes)


def are_equal(first: Mapping[str, Array], second: Mapping[str, Array]) -> bool:
    return first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)


def name_items(table: str) -> str:
    """Return the name under which a Run has all the arrays that a table points to, ITEM_BYTES apart."""
    return f"{table}[]"


class Harness:
    """One loaded kernel. Raises Blocked if the emulator cannot run it."""

    def __init__(self, build: Build, parameters: Sequence[Parameter]) -> None:
        self.parameters = parameters
        self._memory = Memory()
        self._program = Program(build.code, describe_chip(build.arch), self._memory)
        self.kernel = self._program.kernel(build.symbol)
        self.mnemonics = {text.partition(" ")[0] for text in self.kernel.code.texts}
        self._buffers: dict[str, Buffer] = {}
        self._contents: dict[str, tuple[Fill, int]] = {}  # the fill and the draw that each array holds
        self._all_checks = machine.select_checks(machine.list_checks())

    @property
    def arrays(self) -> set[str]:
        """The names of the arrays that have buffers, whose accesses a Run lists."""
        return {each.name for each in self.parameters if each.is_array and not each.length}

    @property
    def most_lds(self) -> int:
        """The dynamic LDS that a block can have on every chip."""
        return max(0, min(self.kernel.target.chip.lds_bytes, 1 << 16) - self.kernel.info.lds_bytes)

    def run_block(self, call: Call, index: Dims) -> Run:
        """Run the block at an index alone, without checks, as the last of its grid."""
        x, y, z = index
        grid = x + 1, y + 1, z + 1
        return self.run(call._replace(grid=grid), only=[math.prod(grid) - 1])

    def run(
        self, call: Call, has_checks: bool = False, only: Sequence[int] | None = None, most_steps: int = MOST_STEPS
    ) -> Run:
        """Run a launch, or `only` the blocks with these numbers."""
        _, ffi, functions = library.load()
        grid = abi.Grid(call.grid, call.block, call.lds)
        if problem := limits.find_launch_problem(self.kernel.info, self.kernel.target.chip, grid):
            return Run({}, {}, {}, 0, 0, 0, 0, Fault(None, problem), False)

        def count_steps(outcome: Any) -> int:
            return int(outcome.counts[C.COUNT_LANE_INSTRUCTIONS]) // self.kernel.target.lanes

        with ExitStack() as stack:
            handover = stack.enter_context(abi.hand_over(self._memory, self.kernel, grid, self._pack_arguments(call)))
            count = len(only) if only else math.prod(call.grid)
            launch = machine.create_launch(self._memory, self.kernel, grid, count, handover.user_sgprs)
            sample = launch.sample = ffi.new("uint64_t[]", list(only)) if only else ffi.NULL  # noqa: F841
            log, _fragments = printing.create_log(0)
            launch.print_log, launch.records, launch.keeps_effects = log, C.RECORD_EVERYTHING, C.EFFECTS_KEPT
            launch.checks = self._all_checks if has_checks else 0
            (worker,) = workers.run_while(launch, lambda outcome: count_steps(outcome) < most_steps, _SLICE)
            stack.enter_context(closing(worker))
            stack.callback(functions.emulator_undo, worker.pointer)
            outcome, fault = worker.outcome, None
            if outcome.status not in (C.STATUS_FINISHED, C.STATUS_RUNNING):
                error = faults.explain(outcome, launch, self.kernel, self._memory.kernels)
                message = str(error).removeprefix(f"{self.kernel.info.symbol}: ")
                fault = Fault(error.check if isinstance(error, KernelFault) else None, message)
            reads, writes = self._list_ranges(worker.pointer)
            outputs = {name: self._buffers[name].data[: ranges[-1, 1]].copy() for name, ranges in writes.items()}
            counted = (outcome.counts[each] for each in (C.COUNT_BYTES_READ, C.COUNT_BYTES_WRITTEN, C.COUNT_BARRIER))
            read, written, barriers = counted
            is_cut_short = outcome.status == C.STATUS_RUNNING
            return Run(reads, writes, outputs, count_steps(outcome), read, written, barriers, fault, is_cut_short)

    @contextmanager
    def edit(self, call: Call, name: str, size: int) -> Iterator[Array]:
        """Give the first bytes of an array to change, for runs of this call within the block."""
        self._pack_arguments(call)
        data = self._buffers[name].data[:size]
        before = data.copy()
        try:
            yield data
        finally:
            data[:] = before

    def _pack_arguments(self, call: Call) -> bytes:
        packed = bytearray(self.kernel.info.kernarg_bytes)
        for position, each in enumerate(self.parameters):
            if each.length:
                contents = _make_contents(each.dtype, call.fills[each.name], position, call.draw)
                data = contents[: each.length * DTYPES[each.dtype].size].tobytes()
            elif each.is_array:
                data = self._place_array(each, position, call).to_bytes(8, "little")
            else:
                data = np.array(call.scalars[each.name]).astype(numpy_dtype(each.dtype)).tobytes()
            if each.variable:
                self._memory.view(self._find_variable(each.variable) + each.offset, len(data)).data[:] = data
            else:
                packed[each.offset : each.offset + len(data)] = data
        return bytes(packed)

    def _find_variable(self, symbol: str) -> int:
        addresses = self._program.find_variable(symbol)
        if not addresses:
            raise Blocked(f"its variable {symbol} was not found")
        return addresses.start

    def _place_array(self, array: Parameter, position: int, call: Call) -> int:
        """Give an array the contents that the call asks for, and return its address."""
        fill = call.fills[array.name]
        if self._contents.get(array.name) != (fill, call.draw):
            self._contents[array.name] = fill, call.draw
            data = _make_contents("u8" if fill.is_table else array.element, fill, position, call.draw)
            if fill.is_table:
                base = self._attach(name_items(array.name), data)
                data = np.arange(base, base + BUFFER_BYTES, ITEM_BYTES, dtype=np.uint64).view(np.uint8)
            self._attach(array.name, data)
        return self._buffers[array.name].base

    def _attach(self, name: str, data: Array) -> int:
        if name in self._buffers:
            self._memory.free(self._buffers[name].base)
        self._buffers[name] = self._memory.attach(data, name)
        return self._buffers[name].base

    def _list_ranges(self, worker: Any) -> tuple[dict[str, Array], dict[str, Array]]:
        """Return the ranges that a C Worker has read, and those that it has written."""
        _, ffi, functions = library.load()
        extents = np.empty((functions.emulator_list_extents(worker, ffi.NULL, 0), 3), np.int64)
        functions.emulator_list_extents(worker, ffi.from_buffer("Extent[]", extents), len(extents))
        reads: dict[str, Array] = {}
        writes: dict[str, Array] = {}
        if not len(extents):
            return reads, writes
        names = {buffer.base >> C.SLOT_SHIFT: name for name, buffer in self._buffers.items()}
        keys = extents[:, 0] >> C.SLOT_SHIFT << 1 | extents[:, 2]
        for rows in np.split(extents, np.flatnonzero(keys[1:] != keys[:-1]) + 1):
            if name := names.get(int(rows[0, 0]) >> C.SLOT_SHIFT):
                (writes if rows[0, 2] else reads)[name] = rows[:, :2] - self._buffers[name].base
        return reads, writes


@lru_cache(maxsize=32)
def _make_contents(dtype: str, fill: Fill, position: int, draw: int) -> Array:
    """Return a buffer's bytes. They depend on the argument's position, so kernels with one signature get the same."""
    rng = np.random.default_rng([position, draw])
    options = dict(fill.options)
    count = _DISTINCT_ELEMENTS
    if fill.function == "make_packed":
        period = options.get("period", 2)
        values = fills.make_packed(rng, period * (count // period | 1), DTYPES[dtype].numpy, **options)
    elif fill.is_indices:
        values = fills.make_indices(options["period"] * (count // options["period"] + 1), **options)
    elif fill.function == "make_positive":
        values = fills.make_positive(rng, count, **options)
    else:
        values = make_random(dtype, (count,), rng)
    return np.resize(values.astype(numpy_dtype(dtype)).view(np.uint8), BUFFER_BYTES)
