"""Run a grid, a bounded batch of workgroups at a time.

Of the waves that can run, those at the lowest address step together. EXEC is a register like any other, so
divergence within a wave needs nothing from the machine.
"""

import math
from collections import Counter

import numpy as np

from hipkiln.emulator import start
from hipkiln.emulator.isa.control import BARRIER, Jump, trap
from hipkiln.emulator.lds import Lds
from hipkiln.emulator.memory import Memory, Scratch
from hipkiln.emulator.program import Kernel
from hipkiln.emulator.start import Grid
from hipkiln.emulator.text import Unknown
from hipkiln.emulator.waves import Array, Fault, Waves
from hipkiln.errors import Blocked, KernelFault

MAX_STEPS = 1_000_000  # for one wave
_BATCH_LANES = 1 << 14  # a register of this many stays in the host's cache
_BATCH_BYTES = 64 << 20
_STACK_BYTES = 4096  # for a kernel with recursion or indirect calls
_PATIENCE = 64  # turns, before the wave that has run least gets one
_READY, _WAITING, _DONE = range(3)


def launch(memory: Memory, chip: str, kernel: Kernel, grid: Grid, arguments: bytes) -> Counter[str]:
    """The counters. Raises KernelFault or Blocked."""
    lanes = kernel.target.lanes
    threads = -(-math.prod(grid.threads) // lanes) * lanes
    lds = kernel.info.lds_bytes + grid.dynamic_lds
    scratch = kernel.info.scratch_bytes + _STACK_BYTES * (kernel.descriptor.properties >> 11 & 1)
    size = max(1, min(_BATCH_LANES // threads, _BATCH_BYTES // (threads * (4 * kernel.vgprs + scratch) + 3 * lds)))
    counts: Counter[str] = Counter()
    handover = start.Handover(memory, kernel, grid, arguments)
    try:
        for first in range(0, total := math.prod(grid.blocks), size):
            groups = np.arange(first, min(first + size, total))
            w = start.waves(kernel, chip, grid, handover, groups)
            w.memory, w.counts = memory, counts
            w.lds, w.scratch = (
                Lds(len(groups), lds, 64 if chip == "gfx950" else 32),
                Scratch(len(groups) * threads, scratch),
            )
            batch = _Batch(kernel, w)
            try:
                with np.errstate(all="ignore"):
                    batch.run()
            except Unknown as error:
                raise Blocked(f"the emulator does not have {error}") from None
            except Fault as fault:
                group, wave = divmod(fault.wave, w.per_group)
                block = tuple(map(int, np.unravel_index(groups[group], grid.blocks[::-1])))[::-1]
                who = f"block {block}, wave {wave}" + ("" if fault.lane is None else f", lane {fault.lane}")
                at = kernel.code[batch.position]
                message = f"{kernel.info.symbol}: {fault} ({who}; `{at.text}`)"
                raise KernelFault(message, kernel.info.symbol, at.address - kernel.code_start) from None
    finally:
        handover.free()
    return counts


class _Batch:
    def __init__(self, kernel: Kernel, w: Waves) -> None:
        self.position = kernel.entry
        self._kernel = kernel
        self._w = w
        self._at = np.full(len(w.numbers), kernel.entry)
        self._state = np.full(len(w.numbers), _READY)
        self._steps = np.zeros(len(w.numbers), np.int64)
        self._snapshot: list[Array] = []

    def run(self) -> None:
        turn = 0
        while len(ready := np.flatnonzero(self._state == _READY)):
            turn += 1
            places = self._at[ready]
            # A wave that spins on a flag must not starve the wave that will set it.
            place = int(places[self._steps[ready].argmin()] if turn % _PATIENCE == 0 else places.min())
            ahead = places[places > place]
            chosen = ready[places == place]
            if not np.array_equal(chosen, self._w.numbers):
                self._w.select(chosen)
            self._advance(place, int(ahead.min()) if len(ahead) else -1)
            self._watch(turn, alone=len(chosen) == len(ready))

    def _advance(self, first: int, meeting: int) -> None:
        """Step the chosen waves to the end of their block of code, or to where other waves stand."""
        w, code, counts = self._w, self._kernel.code, self._w.counts
        chosen, position = w.numbers, first
        while position != meeting:
            self.position = position
            _, _, kind, action = code[position]
            counts[kind] += len(chosen)
            counts["lane_instructions"] += len(chosen) * w.lanes
            position += 1
            if isinstance(action, Jump):
                self._steps[chosen] += position - first
                self._at[chosen] = self._positions(action.where(w))
                return
            if isinstance(action, str):
                self._state[chosen] = _WAITING if action == BARRIER else _DONE
                self._release()
                break
            action(w)
        self._steps[chosen] += position - first
        self._at[chosen] = position

    def _positions(self, addresses: Array) -> Array | int:
        index = self._kernel.positions
        goals = addresses.tolist() if (addresses != addresses[0]).any() else [int(addresses[0])]
        for row, goal in enumerate(goals):
            if goal not in index:
                raise Fault("it jumped out of its code", int(self._w.numbers[row]), None)
        return np.array([index[goal] for goal in goals])

    def _release(self) -> None:
        """A barrier opens when every wave of the workgroup has reached one or has ended."""
        states = self._state.reshape(-1, self._w.per_group)
        groups = np.flatnonzero((states != _READY).all(axis=1) & (states == _WAITING).any(axis=1))
        if len(groups):
            states[groups] = np.where(states[groups] == _WAITING, _READY, _DONE)
            self._w.lds.barrier(groups)

    def _watch(self, turn: int, alone: bool) -> None:
        """An endless loop shows as a state that comes again, or else as too many steps."""
        w = self._w
        if turn < 64:
            return
        state = [self._at, self._state, w.s, w.v]
        if turn & turn - 1 == 0:
            self._snapshot, w.memory_is_unchanged = [array.copy() for array in state], True
        elif not alone:
            w.memory_is_unchanged = False
        elif w.memory_is_unchanged and all(map(np.array_equal, state, self._snapshot)):
            trap("endless loop: nothing changes from one round to the next")(w)
        if self._steps[w.numbers[0]] > MAX_STEPS:
            trap(f"endless loop, or more than {MAX_STEPS:,} instructions in one wave")(w)
