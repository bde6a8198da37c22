"""The registers of a batch of waves. An instruction acts at once on all the waves that stand at it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from hipkiln.emulator.lds import Lds
    from hipkiln.emulator.memory import Memory, Scratch

Array = Any  # of NumPy, whose stubs lose track of what a reduction along an axis returns
VCC, TTMP, M0, NULL, EXEC, SCC, FLAT_SCRATCH = 106, 108, 124, 125, 126, 128, 129
AGPR = 256  # where the accumulation registers start, among the vector ones
JUNK = 0x7FF57FBA  # what nothing has written. It is NaN as one float, as two halves and as the top of a double


class Fault(Exception):
    """The kernel did something wrong. The machine adds the kernel's name and the place."""

    def __init__(self, message: str, wave: int, lane: int | None) -> None:
        super().__init__(message)
        self.wave = wave
        self.lane = lane


class Waves:
    memory: "Memory"
    lds: "Lds"
    scratch: "Scratch"
    counts: Counter[str]

    def __init__(self, count: int, lanes: int, vgprs: int, per_group: int) -> None:
        self.lanes = lanes
        self.per_group = per_group
        self.v = np.full((vgprs, count, lanes), JUNK, np.uint32)
        self.s = np.full((FLAT_SCRATCH + 2, count, 1), JUNK, np.uint32)
        self.s[NULL] = self.s[SCC] = 0
        self.memory_is_unchanged = False  # set while a loop is watched, until a store changes something
        self.select(np.arange(count))

    def select(self, numbers: Array) -> None:
        """Choose the waves that the next instructions act on."""
        self.numbers = numbers
        is_run = numbers[-1] - numbers[0] == len(numbers) - 1
        self._chosen = slice(numbers[0], numbers[-1] + 1) if is_run else numbers
        self.set_active(self.mask(EXEC))

    def set_active(self, mask: Array) -> None:
        self.active = mask
        self.active_count = int(np.count_nonzero(mask))
        self.all_active = self.active_count == mask.size

    @contextmanager
    def only(self, mask: Array) -> Iterator[None]:
        """Act on these lanes, in place of EXEC's."""
        before = self.active
        self.set_active(mask)
        yield
        self.set_active(before)

    def vector(self, index: int) -> Array:
        """[wave, lane]. It may be the register itself, so it must not be changed."""
        return self.v[index, self._chosen]

    def scalar(self, index: int) -> Array:
        """[wave, 1], and likewise."""
        return self.s[index, self._chosen]

    def mask(self, index: int) -> Array:
        """A bit for each lane, from one scalar register or a pair."""
        words = np.ascontiguousarray(self.s[index : index + self.lanes // 32, self._chosen, 0].T)
        return np.unpackbits(words.view(np.uint8), axis=1, bitorder="little").view(bool)

    def set_vector(self, index: int, bits: Array) -> None:
        if self.all_active:
            self.v[index, self._chosen] = bits
        else:
            self.v[index, self._chosen] = np.where(self.active, bits, self.v[index, self._chosen])

    def set_scalar(self, index: int, bits: Array) -> None:
        self.s[index, self._chosen] = bits
        if index in (EXEC, EXEC + 1):
            self.set_active(self.mask(EXEC))

    def set_mask(self, index: int, truth: Array) -> None:
        """An inactive lane's bit is cleared."""
        words = np.packbits(truth & self.active, axis=1, bitorder="little").view(np.uint32)
        for part in range(words.shape[1]):
            self.set_scalar(index + part, words[:, part : part + 1])

    def picked(self, values: Array) -> Array:
        """The values of the active lanes, in one row."""
        if values.shape != self.active.shape:
            values = np.broadcast_to(values, self.active.shape)
        return values.reshape(-1) if self.all_active else values[self.active]

    def spread(self, values: Array, fill: int = 0) -> Array:
        """The reverse of `picked`."""
        if self.all_active:
            return values.reshape(self.active.shape + values.shape[1:])
        result = np.full(self.active.shape + values.shape[1:], fill, values.dtype)
        result[self.active] = values
        return result

    def fault(self, message: str, position: int) -> Fault:
        """For the lane at a position among the active ones."""
        row, lane = np.argwhere(self.active)[position]
        return Fault(message, int(self.numbers[row]), int(lane) if self.active.shape[1] > 1 else None)
