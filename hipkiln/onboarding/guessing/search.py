"""Try blocks, scalars and indices until a launch runs clean, touches every array and leaves no gaps.

A wrong guess and a wrong kernel both give faults. A fault that some guess cures counts as the guess's own, unless the
cure only takes the concurrency away: every race ends if one wave is left, or one turn of a loop.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from hipkiln.core.dtypes import DTYPES
from hipkiln.execution.inputs import Array
from hipkiln.onboarding.guessing import grids, scalars
from hipkiln.onboarding.guessing.grids import Axis
from hipkiln.onboarding.guessing.harness import MOST_STEPS, Fault, Harness, Run, are_equal
from hipkiln.onboarding.guessing.model import (
    PACKED,
    RANDOM,
    Call,
    Dims,
    Fill,
    Hints,
    Parameter,
    Scalars,
    fill_with_indices,
)

# By the number of axes of threadIdx that the kernel is given, less one
_USUAL_BLOCKS: Sequence[Sequence[Dims]] = (
    [(threads, 1, 1) for threads in (256, 128, 64, 32, 512, 1024)],
    [(16, 16, 1), (32, 8, 1), (32, 4, 1), (64, 4, 1), (32, 32, 1), (8, 8, 1), (32, 2, 1), (32, 16, 1)],
    [(8, 8, 4), (4, 4, 4)],
)
_THREAD_AXES_BIT = 11  # of RSRC2
_UNBOUNDED_BLOCK = 1024
_INDICES = [fill_with_indices(3, 32), fill_with_indices(0, 1 << 15), fill_with_indices(0, 2), fill_with_indices(0, 1)]
_LENGTHS = fill_with_indices(35, 32)  # a loop of that length outlasts a wave of 32 lanes
_LENGTH_WORDS = r"pos|positions?|lens?|lengths?"
_CROSS_LANE = ("ds_bpermute", "ds_swizzle", "v_permlane", "v_readlane")
_RACES = ("lds_race", "global_race", "outstanding_access", "barrier_mismatch")
# No argument makes sound code break these rules.
_FAULTS_OF_CODE = ("missing_wait", "wait_states", "wmma_operands", "barrier_pairing", "outstanding_access")
_FEW_SIZES = 3
_MOST_ATTEMPTS = 120
_MOST_SEARCH_STEPS = 12 * MOST_STEPS


class Attempt(NamedTuple):
    call: Call
    axes: Sequence[Axis]
    run: Run  # it has finished, unless the fault is one that no check could be left out for
    fault: Fault | None

    @property
    def has_run(self) -> bool:
        """Whether the whole grid has run. No grid is looked for if the first block does nothing."""
        return self.run.has_finished and bool(self.axes)

    @property
    def is_clean(self) -> bool:
        return self.has_run and not self.fault

    @property
    def problem(self) -> str:
        """Why it is not clean."""
        if self.fault:
            return self.fault.message
        return "it has too much to do" if self.run.is_cut_short else "it writes to no array"


def _choose_first_fills(parameters: Sequence[Parameter]) -> dict[str, Fill]:
    """Return contents that are harmless whatever the kernel takes them for. Wide integers may be indices."""
    fills = {}
    for each in filter(lambda each: each.is_array, parameters):
        if each.is_float or each.dtype == "bool":
            fills[each.name] = RANDOM
        elif each.length and not each.is_const:
            fills[each.name] = _INDICES[-1]  # the zeros with which such a variable starts
        elif DTYPES[each.element].size < 4:
            fills[each.name] = PACKED._replace(is_table=each.is_table)
        else:
            fills[each.name] = _LENGTHS if scalars.has_word(each.label, _LENGTH_WORDS) else _INDICES[0]
    return fills


class Search:
    """The attempts at launching one build."""

    def __init__(self, harness: Harness, hints: Hints) -> None:
        self.harness = harness
        self._hints = hints
        self._attempts: dict[str, Attempt] = {}
        self._steps = 0
        info = harness.kernel.info
        self._reads_block_size = any(arg.kind == "hidden_group_size_x" for arg in info.args)
        bounds = [(info.max_block, 1, 1)] if info.max_block < _UNBOUNDED_BLOCK else []
        axis_count = 1 + min(harness.kernel.descriptor.rsrc2 >> _THREAD_AXES_BIT & 3, 2)
        usual = [block for blocks in _USUAL_BLOCKS[axis_count - 1 :: -1] for block in blocks]
        if axis_count > 1 and bounds:  # which bound the product
            bounds = [(width, info.max_block // width, 1) for width in (32, 16, 64) if info.max_block % width == 0]
        self._hinted_blocks = self._select_allowed([*hints.launched_blocks, *hints.described_blocks, *bounds])
        self._launched_blocks = self._select_allowed(hints.launched_blocks)
        self._blocks = self._launched_blocks or self._select_allowed([*self._hinted_blocks, *usual])

    def find_best(self, wanted_scalars: Scalars | None) -> Attempt:
        """Return the best attempt. It starts from the wanted scalars, or else the host code's, or else usual ones."""
        parameters = self.harness.parameters
        first_scalars = wanted_scalars or scalars.choose_first(parameters)
        start = Call(first_scalars, _choose_first_fills(parameters), self._blocks[0])
        if not wanted_scalars:
            for values in scalars.list_passed(parameters, self._hints.constants):
                attempt = self.vary_block(start._replace(scalars=values))
                if self._is_complete(attempt) and attempt.run.steps <= MOST_STEPS // 4:
                    return attempt
        first = self._attempt(start)
        if first.run.is_cut_short:
            smaller = (start._replace(scalars=each) for each in scalars.list_smaller(parameters, first_scalars))
            start = self._improve(first, smaller).call
        best = self.vary_block(start)
        for _ in range(2):
            before = best
            best = self._improve(best, self._list_other_calls(best))
            if best is before or self._is_complete(best):
                break
        if best.call.scalars != start.scalars or best.call.fills != start.fills:
            best = self._improve(best, (best.call._replace(block=block) for block in self._blocks), self._is_ideal)
        return best

    def vary_block(self, call: Call, wanted: Run | None = None) -> Attempt:
        """Return the best attempt with the call's scalars and fills. One that writes what `wanted` wrote is best."""
        calls = [call._replace(block=block) for block in self._blocks]
        if wanted:
            first = self._attempt(calls[0])
            for attempt in map(self._attempt, calls):
                if attempt.is_clean and writes_same_bytes(attempt.run, wanted) and not self._evades(first, attempt):
                    return attempt
        return self._improve(self._attempt(calls[0]), calls[1:], self._is_ideal)

    def is_fault_of_kernel(self, attempt: Attempt) -> bool:
        """Return whether the fault of the best attempt is unlikely to come from a wrong guess."""
        if not attempt.has_run or not attempt.fault:
            return False
        if attempt.fault.check in _FAULTS_OF_CODE:
            return True
        is_block_sure = attempt.call.block in self._hinted_blocks or self._reads_block_size
        if attempt.fault.check in ("lds_race", "barrier_mismatch"):
            return is_block_sure or not self._hints.has_dynamic_lds
        if attempt.fault.check == "undefined_value" and attempt.call.block in self._hinted_blocks:
            return True
        integers = [each.label for each in scalars.list_integers(self.harness.parameters)]
        has_indices = any(fill.is_indices for fill in attempt.call.fills.values())
        is_simple = len(integers) <= _FEW_SIZES and not any(map(scalars.is_stride, integers)) and not has_indices
        return is_block_sure and is_simple and all(axis.is_guarded or axis.blocks == 1 for axis in attempt.axes)

    def _select_allowed(self, blocks: Iterable[Dims]) -> list[Dims]:
        most = min(self.harness.kernel.info.max_block, self._hints.max_block)
        return [block for block in dict.fromkeys(blocks) if 0 < math.prod(block) <= most]

    def _improve(
        self, best: Attempt, calls: Iterable[Call], is_enough: Callable[[Attempt], bool] | None = None
    ) -> Attempt:
        """Return the best of an attempt and those at the calls, of which the earlier wins a tie."""
        for call in calls:
            is_spent = len(self._attempts) >= _MOST_ATTEMPTS or self._steps >= _MOST_SEARCH_STEPS
            if is_spent or (is_enough or self._is_complete)(best):
                break
            attempt = self._attempt(call)
            rank_length = None if is_enough else 3  # only the block is chosen by the finer points
            if self._rank(attempt)[:rank_length] > self._rank(best)[:rank_length] and not self._evades(best, attempt):
                best = attempt
        return best

    def _is_complete(self, attempt: Attempt) -> bool:
        """Return whether other scalars or fills have nothing to offer."""
        if attempt.fault:
            return attempt.has_run and attempt.fault.check in _FAULTS_OF_CODE
        return attempt.has_run and attempt.run.touched >= self.harness.arrays

    def _is_ideal(self, attempt: Attempt) -> bool:
        """Return whether another block has nothing to offer."""
        is_trusted = attempt.call.block in self._hinted_blocks or self._reads_block_size
        is_tidy = attempt.is_clean and measure_density(attempt.run.writes) == 1 and _count_rewrites(attempt.run) == 1
        return is_trusted and is_tidy

    def _rank(self, attempt: Attempt) -> tuple[float, ...]:
        """Return a key by which the likelier attempt is greater."""
        run = attempt.run
        if not attempt.has_run:
            return 0, 0, 0
        is_hinted = attempt.call.block in self._hinted_blocks
        rereads = 0 if self._reads_block_size else run.bytes_read / (_count_bytes(run.reads) or 1)
        return (
            *(1, len(run.touched), not attempt.fault),
            round(measure_density(run.writes), 1),
            is_hinted,
            -_count_rewrites(run),
            round(measure_density(run.reads), 1),
            0 if is_hinted else -round(math.log2(rereads or 1)),
        )

    def _evades(self, faulty: Attempt, other: Attempt) -> bool:
        """Return whether the other attempt could be clean only because it leaves the race no chance."""
        if not faulty.fault or faulty.fault.check not in _RACES or not faulty.has_run:
            return False
        if other.call.block == faulty.call.block:
            blocks, other_blocks = math.prod(faulty.call.grid), math.prod(other.call.grid)
            if faulty.fault.check == "global_race":
                return other_blocks == 1 < blocks or other.run.steps < faulty.run.steps // 4
            has_fewer_turns = other.run.barriers * blocks < faulty.run.barriers * other_blocks
            return has_fewer_turns or other.run.steps < faulty.run.steps // 4
        is_one_wave = math.prod(other.call.block) <= self.harness.kernel.target.lanes
        if not is_one_wave or other.call.block in self._hinted_blocks:
            return False
        mnemonics = self.harness.mnemonics
        shuffles = any(mnemonic.startswith(_CROSS_LANE) or mnemonic.endswith("_dpp") for mnemonic in mnemonics)
        suits_one_wave = shuffles and not faulty.run.barriers and faulty.fault.check == "global_race"
        return faulty.call.block in self._hinted_blocks or (self._reads_block_size and not suits_one_wave)

    def _list_other_calls(self, best: Attempt) -> Iterator[Call]:
        call, parameters = best.call, self.harness.parameters
        if best.is_clean:  # but some array is untouched
            yield from (call._replace(scalars=values) for values in scalars.list_larger(parameters, call.scalars))
            return
        integers = [each for each in parameters if each.is_array and not each.is_float and each.dtype != "bool"]
        addresses = [each.name for each in integers if each.dtype in ("u64", "i64") and not each.length]
        for names in ([[name] for name in addresses] + [addresses]) if not best.has_run else ():
            yield call._replace(fills={**call.fills, **dict.fromkeys(names, PACKED._replace(is_table=True))})
        indices = [name for name, fill in call.fills.items() if fill.is_indices]
        yield call._replace(fills={**call.fills, **dict.fromkeys(indices, _INDICES[1])})
        yield from (call._replace(scalars=values) for values in scalars.list_others(parameters, call.scalars))
        for names in (indices, [each.name for each in integers if not call.fills[each.name].is_table]):
            yield from (call._replace(fills={**call.fills, **dict.fromkeys(names, fill)}) for fill in _INDICES)

    def _attempt(self, call: Call) -> Attempt:
        call = call._replace(grid=(1, 1, 1), lds=self.harness.most_lds if self._hints.has_dynamic_lds else 0)
        key = repr(call)
        if key not in self._attempts:
            self._attempts[key] = self._run(call)
        return self._attempts[key]

    def _run(self, call: Call) -> Attempt:
        """Find the call's grid, and run all of it with every check."""
        first = self.harness.run_block(call, (0, 0, 0))
        self._steps += first.steps
        may_write = any(not each.is_const and each.name in self.harness.arrays for each in self.harness.parameters)
        has_untyped = any(each.dtype == "ptr" for each in self.harness.parameters)
        if not first.has_finished or (not first.writes and (may_write or has_untyped)):
            return Attempt(call, [], first, first.fault)
        axes = grids.find_axes(self.harness, call, first, self._hints)
        x, y, z = (axis.blocks for axis in axes)
        call = call._replace(grid=(x, y, z))
        if x * y * z * first.steps > MOST_STEPS:
            return Attempt(call, axes, first._replace(is_cut_short=True), None)
        checked = self.harness.run(call, has_checks=True)
        run = self.harness.run(call) if checked.fault and checked.fault.check else checked
        self._steps += run.steps
        return Attempt(call, axes, run, run.fault or checked.fault)


def writes_same_bytes(first: Run, second: Run) -> bool:
    return are_equal(first.writes, second.writes)


def _count_bytes(ranges: Mapping[str, Array]) -> int:
    return sum(int((rows[:, 1] - rows[:, 0]).sum()) for rows in ranges.values())


def measure_density(ranges: Mapping[str, Array]) -> float:
    """Return the least share of its bytes that were touched, between the first and the last, among the arrays."""
    return min((_count_bytes({"": rows}) / int(rows[-1, 1] - rows[0, 0]) for rows in ranges.values()), default=1)


def _count_rewrites(run: Run) -> int:
    """Return how often a byte is written, on average. Threads that the kernel does not expect write it again."""
    return round(run.bytes_written / _count_bytes(run.writes)) if run.writes else 1
