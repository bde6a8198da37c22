"""The state in which hardware and the runtime hand a kernel its waves, as LLVM's AMDGPU guide gives it."""

import math
import struct
from typing import NamedTuple

import numpy as np

from hipkiln.emulator.memory import PRIVATE_BASE, SHARED_BASE, Buffer, Memory
from hipkiln.emulator.program import Kernel
from hipkiln.emulator.waves import EXEC, TTMP, Array, Waves

Dims = tuple[int, int, int]


class Grid(NamedTuple):
    blocks: Dims
    threads: Dims
    dynamic_lds: int


class Handover:
    """The memory that a launch's waves are pointed to."""

    def __init__(self, memory: Memory, kernel: Kernel, grid: Grid, arguments: bytes) -> None:
        self._memory = memory
        self._host = memory.allocate(0, "printf, malloc or a grid barrier")
        self._host.needs_host, self._host.means_assertion = True, kernel.asserts
        hidden = {
            "grid_dims": max([1, *(axis + 1 for axis in range(3) if grid.blocks[axis] * grid.threads[axis] > 1)]),
            "dynamic_lds_size": grid.dynamic_lds,
            "private_base": PRIVATE_BASE >> 32,
            "shared_base": SHARED_BASE >> 32,
        }
        for axis, blocks, threads in zip("xyz", grid.blocks, grid.threads, strict=True):
            hidden |= {f"block_count_{axis}": blocks, f"group_size_{axis}": threads}
            hidden |= {f"remainder_{axis}": 0, f"global_offset_{axis}": 0}
        data = bytearray(arguments.ljust(kernel.info.kernarg_bytes + 64, b"\0"))  # scalar loads are widened
        for kind, offset, size in kernel.info.args:
            if kind.startswith("hidden_"):
                value = hidden.get(kind.removeprefix("hidden_"), self._host.base if size == 8 else 0)
                data[offset : offset + size] = value.to_bytes(size, "little")
        self.arguments = self._filled(bytes(data), "the arguments")
        items = (min(blocks * threads, 2**32 - 1) for blocks, threads in zip(grid.blocks, grid.threads, strict=True))
        sizes = kernel.info.scratch_bytes, kernel.info.lds_bytes + grid.dynamic_lds
        packet = struct.pack(
            "<HH4H3I2I4Q", 2, hidden["grid_dims"], *grid.threads, 0, *items, *sizes, 0, self.arguments.base, 0, 0
        )
        self.packet = self._filled(packet, "the dispatch packet")
        self.queue = self._host

    def free(self) -> None:
        for buffer in (self._host, self.arguments, self.packet):
            self._memory.free(buffer.base)

    def _filled(self, data: bytes, name: str) -> Buffer:
        buffer = self._memory.allocate(len(data), name)
        buffer.data[: len(data)] = np.frombuffer(data, np.uint8)
        return buffer


def waves(kernel: Kernel, chip: str, grid: Grid, handover: Handover, groups: Array) -> Waves:
    """The waves of these workgroups, which are numbered along x first."""
    lanes, threads = kernel.target.lanes, math.prod(grid.threads)
    per_group = -(-threads // lanes)
    w = Waves(len(groups) * per_group, lanes, kernel.vgprs, per_group)
    _, rsrc2, properties = kernel.descriptor
    # In the order of the bits that enable them: each value, and how many registers it takes.
    user = [
        (PRIVATE_BASE, 4),  # the scratch buffer's descriptor
        (handover.packet.base, 2),
        (handover.queue.base, 2),
        (handover.arguments.base, 2),
        (0, 2),  # the dispatch's id
        (0, 2),  # flat scratch
        (kernel.info.scratch_bytes, 1),
    ]
    words = [
        value >> 32 * i & 0xFFFFFFFF
        for bit, (value, count) in enumerate(user)
        if properties >> bit & 1
        for i in range(count)
    ]
    w.s[: len(words)] = np.array(words, np.uint32)[:, None, None]
    z, y, x = (np.repeat(ids, per_group)[:, None] for ids in np.unravel_index(groups, grid.blocks[::-1]))
    wave = np.tile(np.arange(per_group), len(groups))[:, None]
    system = {
        7: x,
        8: y,
        9: z,
        10: (wave == 0) << 31 | wave << 20 | wave << 6 | per_group,
        0: 0,
    }  # last: scratch offset
    for index, value in enumerate((value for bit, value in system.items() if rsrc2 >> bit & 1), rsrc2 >> 1 & 31):
        w.s[index] = value
    if kernel.target.generation >= 12:
        w.s[TTMP + 7], w.s[TTMP + 8], w.s[TTMP + 9] = z << 16 | y, wave << 25, x
    thread = wave * lanes + np.arange(lanes)
    z, y, x = np.unravel_index(np.minimum(thread, threads - 1), grid.threads[::-1])
    ids = [x, y, z][: (rsrc2 >> 11 & 3) + 1]
    if kernel.target.generation >= 11 or chip.startswith(("gfx90a", "gfx94", "gfx95", "gfx9-4")):
        ids = [sum(axis << 10 * index for index, axis in enumerate(ids))]
    w.v[: len(ids)] = ids
    w.s[EXEC + 1] = 0
    w.set_active(thread < threads)
    w.set_mask(EXEC, w.active)
    return w
