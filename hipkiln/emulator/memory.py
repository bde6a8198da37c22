"""Global memory and scratch. Every access is checked against the bounds of its own buffer, to the byte."""

import itertools
from collections.abc import Iterator

import numpy as np

from hipkiln.emulator.waves import JUNK, Array, Waves
from hipkiln.errors import Blocked

# Each buffer lies in the middle of 16 GiB of its own, so an address says which buffer it has strayed from.
_SHIFT = 34
_SLOTS = range(4, 1 << 47 - _SHIFT)  # hardware has 48 bits, and extends the top one
_MIDDLE = 1 << _SHIFT - 1
SHARED_BASE, PRIVATE_BASE = 2 << _SHIFT, 3 << _SHIFT  # the windows in which flat addresses mean LDS and scratch
_PADDING = 64


def junk(size: int) -> Array:
    return np.full(size // 4 + 1, JUNK, np.uint32).view(np.uint8)[:size]


def items(data: Array, size: int) -> Array:
    """The bytes as overlapping items, so that a byte offset indexes the item that starts there."""
    dtype = f"u{size}" if size in (1, 2, 4, 8) else f"V{size}"
    return np.ndarray((len(data) - size + 1,), dtype, data, strides=(1,))


def gather(data: Array, index: Array, size: int) -> Array:
    """[lane, byte]"""
    return items(data, size)[index].view(np.uint8).reshape(-1, size)


def scatter(data: Array, index: Array, values: Array) -> None:
    target = items(data, values.shape[1])
    target[index] = np.ascontiguousarray(values).view(target.dtype).reshape(-1)


class Region:
    """`offsets` are those of the active lanes, in one row."""

    name: str
    size: int
    data: Array

    def load(self, w: Waves, offsets: Array, size: int) -> Array:
        return gather(self.data, self.locate(w, offsets, size, "read"), size)

    def store(self, w: Waves, offsets: Array, values: Array) -> None:
        index = self.locate(w, offsets, values.shape[1], "write")
        if w.memory_is_unchanged:
            w.memory_is_unchanged = np.array_equal(gather(self.data, index, values.shape[1]), values)
        scatter(self.data, index, values)

    def locate(self, w: Waves, offsets: Array, size: int, verb: str) -> Array:
        """Check and count an access, and give its places in `data`."""
        raise NotImplementedError

    def check(self, w: Waves, offsets: Array, size: int, verb: str, limit: int) -> None:
        if offsets.min() < 0 or offsets.max() + size > limit:
            position = int(np.argmax((offsets < 0) | (offsets + size > limit)))
            raise w.fault(
                f"out-of-bounds {verb} of {size} bytes at offset {offsets[position]} of {self.name}, "
                f"which has {self.size} bytes",
                position,
            )


class Buffer(Region):
    def __init__(self, name: str, size: int, base: int) -> None:
        self.name, self.size, self.base = name, size, base
        self.data = junk(size + _PADDING)
        self.needs_host = False
        self.means_assertion = False  # which reports through the host, as printf does

    def locate(self, w: Waves, offsets: Array, size: int, verb: str) -> Array:
        if self.means_assertion:
            raise w.fault(f"an assertion failed, or it used {self.name}", 0)
        if self.needs_host:
            raise Blocked(f"the kernel uses {self.name}, which needs a real runtime")
        if w.active.shape[1] == 1:
            # The compiler widens an aligned scalar load past the values that it needs.
            self.check(w, offsets, 1, verb, self.size)
            self.check(w, offsets, size, verb, self.size + -self.size % min(size, 16))
            w.counts["scalar_bytes_read"] += len(offsets) * size
            return offsets
        self.check(w, offsets, size, verb, self.size)
        w.counts["bytes_read" if verb == "read" else "bytes_written"] += len(offsets) * size
        w.counts["cache_lines"] += _lines(w, offsets, size)
        return offsets


class Scratch(Region):
    """Each lane's private memory."""

    name = "its scratch"

    def __init__(self, lanes: int, size: int) -> None:
        self.size = size
        self.data = junk(lanes * size + _PADDING)

    def locate(self, w: Waves, offsets: Array, size: int, verb: str) -> Array:
        self.check(w, offsets, size, verb, self.size)
        w.counts["scratch_bytes"] += len(offsets) * size
        return w.picked((w.numbers[:, None] * w.lanes + np.arange(w.lanes)) * self.size) + offsets


class Memory:
    def __init__(self, line_bytes: int) -> None:
        self.line_bytes = line_bytes
        self._buffers: dict[int, Buffer] = {}
        self._slots = itertools.cycle(_SLOTS)  # so that a freed address stays invalid for long

    def allocate(self, size: int, name: str) -> Buffer:
        if len(self._buffers) == len(_SLOTS) or size > _MIDDLE:
            raise Blocked(f"the emulator holds at most {len(_SLOTS)} buffers of {_MIDDLE >> 30} GiB")
        slot = next(slot for slot in self._slots if slot not in self._buffers)
        buffer = self._buffers[slot] = Buffer(name, size, (slot << _SHIFT) + _MIDDLE)
        return buffer

    def free(self, address: int) -> None:
        self._buffers.pop(address >> _SHIFT, None)

    def view(self, address: int, size: int) -> Array:
        """For the host. Raises IndexError outside a buffer."""
        buffer = self._buffers.get(address >> _SHIFT)
        if buffer is None or not 0 <= address - buffer.base <= buffer.size - size:
            raise IndexError(f"{size} bytes at {address:#x} are in no buffer")
        return buffer.data[address - buffer.base :][:size]

    def regions(self, w: Waves, addresses: Array, is_flat: bool = False) -> Iterator[tuple[Region, Array]]:
        """Each region that the active lanes address, with their offsets. While it is used, only they are active."""
        flat = w.picked(addresses).view(np.int64)
        if not len(flat):
            return
        if flat.min() >> _SHIFT == flat.max() >> _SHIFT:
            yield self._region(w, flat, is_flat)
            return
        slots = flat >> _SHIFT
        for slot in np.unique(slots):
            with w.only(w.spread(slots == slot)):
                yield self._region(w, flat[slots == slot], is_flat)

    def _region(self, w: Waves, addresses: Array, is_flat: bool) -> tuple[Region, Array]:
        slot = int(addresses[0]) >> _SHIFT
        if buffer := self._buffers.get(slot):
            return buffer, addresses - buffer.base
        for base, region in ((SHARED_BASE, w.lds), (PRIVATE_BASE, w.scratch)):
            if is_flat and slot == base >> _SHIFT:
                return region, addresses - base
        what = "a null pointer" if slot == 0 else "an address in no buffer"
        raise w.fault(f"out-of-bounds access through {what} ({int(addresses[0]) % 2**64:#x})", 0)


def _lines(w: Waves, offsets: Array, size: int) -> int:
    """The distinct cache lines that each wave touches, added up."""
    shift = w.memory.line_bytes.bit_length() - 1
    lines = w.spread((offsets >> shift).astype(np.int32), -1)
    if size & size - 1 or np.bitwise_or.reduce(offsets) & size - 1:  # an access may straddle two
        lines = np.hstack([lines, w.spread((offsets + size - 1 >> shift).astype(np.int32), -1)])
    lines.sort(axis=1)
    return int(np.count_nonzero(lines[:, 1:] != lines[:, :-1]) + np.count_nonzero(lines[:, 0] >= 0))
