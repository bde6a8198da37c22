"""LDS, with a detector for races and for reads of what nothing wrote.

Waves step together here, so a missing barrier would give the right answer. So each byte remembers which wave wrote
and read it since its workgroup's last barrier. Lanes of one wave run in lockstep, and cannot race with each other.
"""

import numpy as np

from hipkiln.emulator.memory import Region, gather, junk, scatter
from hipkiln.emulator.waves import Array, Waves

# A byte's writer or reader. Wave n of the workgroup is _WAVE + n.
_NOBODY, _EARLIER, _SEVERAL, _ATOMICS, _WAVE = range(5)


class Lds(Region):
    name = "LDS"

    def __init__(self, groups: int, size: int, banks: int) -> None:
        self.size = size
        self._stride = size + 16
        self._banks = banks
        self.data = junk(groups * self._stride)
        self._writer = np.zeros(len(self.data), np.uint8)
        self._reader = np.zeros(len(self.data), np.uint8)
        self._touched = np.zeros(groups, bool)

    def barrier(self, groups: Array) -> None:
        if len(groups := groups[self._touched[groups]]):
            writer = self._writer.reshape(-1, self._stride)
            writer[groups] = np.minimum(writer[groups], _EARLIER)
            self._reader.reshape(-1, self._stride)[groups] = _NOBODY
            self._touched[groups] = False

    def load(self, w: Waves, offsets: Array, size: int) -> Array:
        index, me = self._place(w, offsets, size, "read")
        writer = gather(self._writer, index, size)
        if not (writer == _EARLIER).all():
            self._refuse(w, offsets, writer == _NOBODY, writer, "reads", "")
            self._refuse(w, offsets, (writer >= _ATOMICS) & (writer != me), writer, "reads", "wrote")
        reader = gather(self._reader, index, size)
        marks = np.where((reader == _NOBODY) | (reader == me), me, np.uint8(_SEVERAL))
        scatter(self._reader, index, marks)
        if (shared := gather(self._reader, index, size) != marks).any():  # other waves read it in this same step
            self._reader[(index[:, None] + np.arange(size))[shared]] = _SEVERAL
        return gather(self.data, index, size)

    def store(self, w: Waves, offsets: Array, values: Array) -> None:
        size = values.shape[1]
        index, me = self._place(w, offsets, size, "write")
        writer, reader = gather(self._writer, index, size), gather(self._reader, index, size)
        # Storing what is there already harms nobody, as when every wave sets one flag.
        changes = (gather(self.data, index, size) != values).any(axis=1, keepdims=True) | (writer == _NOBODY)
        w.memory_is_unchanged &= not changes.any()
        others = (writer > _EARLIER) & (writer != me)
        self._refuse(w, offsets, changes & others, writer, "writes", "wrote")
        self._refuse(w, offsets, changes & (reader != _NOBODY) & (reader != me), reader, "writes", "read")
        marks = np.where(others, np.uint8(_SEVERAL), me)
        scatter(self.data, index, values)
        scatter(self._writer, index, marks)
        winner = gather(self._writer, index, size)
        if (shared := winner != marks).any():
            self._refuse(w, offsets, shared & (gather(self.data, index, size) != values), winner, "writes", "wrote")
            self._writer[(index[:, None] + np.arange(size))[shared]] = _SEVERAL

    def locate(self, w: Waves, offsets: Array, size: int, verb: str) -> Array:
        """For atomics. They do not race with each other, but they do with plain accesses."""
        index, me = self._place(w, offsets, size, verb)
        writer, reader = gather(self._writer, index, size), gather(self._reader, index, size)
        self._refuse(w, offsets, (writer == _NOBODY) & (verb != "swap"), writer, "updates", "")
        self._refuse(w, offsets, (writer >= _WAVE) & (writer != me), writer, "updates", "wrote")
        # A compare-and-swap loop starts with a plain read, which it then checks. So reads do not race with it.
        if verb != "compare":
            self._refuse(w, offsets, (reader != _NOBODY) & (reader != me), reader, "updates", "read")
        mark = _ATOMICS if w.per_group > 1 and verb != "compare" else _SEVERAL if w.per_group > 1 else _WAVE
        scatter(self._writer, index, np.full(writer.shape, mark, np.uint8))
        return index

    def _place(self, w: Waves, offsets: Array, size: int, verb: str) -> tuple[Array, Array]:
        self.check(w, offsets, size, verb, self.size)
        w.counts["lds_bytes"] += len(offsets) * size
        w.counts["bank_conflicts"] += self._conflicts(w, offsets, size)
        group, wave = np.divmod(w.numbers[:, None], w.per_group)
        self._touched[group] = True
        return w.picked(group * self._stride) + offsets, w.picked((wave + _WAVE).astype(np.uint8))[:, None]

    def _conflicts(self, w: Waves, offsets: Array, size: int) -> int:
        """Extra cycles, if each cycle serves the neighbouring lanes whose data could fill the banks."""
        words = 1 << ((size + 3) // 4 - 1).bit_length()
        slots = self._banks // words
        rows = w.spread((offsets // (4 * words)).astype(np.int32), -1).reshape(-1, min(slots, 32))
        rows.sort(axis=1)
        distinct = rows >= 0
        distinct[:, 1:] &= rows[:, 1:] != rows[:, :-1]
        keys = (np.arange(len(rows))[:, None] * slots + rows % slots)[distinct]
        depth = np.bincount(keys, minlength=len(rows) * slots).reshape(-1, slots).max(axis=1)
        return int(np.maximum(depth - 1, 0).sum())

    def _refuse(self, w: Waves, offsets: Array, wrong: Array, who: Array, verb: str, earlier: str) -> None:
        if not wrong.any():
            return
        position, byte = np.argwhere(wrong)[0]
        offset, other = offsets[position] + byte, int(who[position, byte])
        if not earlier:
            raise w.fault(f"uninitialised LDS read: it {verb} byte {offset}, which nothing has written", position)
        name = f"wave {other - _WAVE}" if other >= _WAVE else "another wave"
        raise w.fault(f"LDS race: it {verb} byte {offset}, which {name} {earlier} with no barrier between", position)
