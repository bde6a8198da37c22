"""Atomics. Lanes that meet at one address take their turns in order."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from hipkiln.emulator.isa import numeric, operands
from hipkiln.emulator.isa.operands import TYPES, Step, Target
from hipkiln.emulator.memory import Region, items
from hipkiln.emulator.text import Instruction
from hipkiln.emulator.waves import Array, Waves

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "rsub": lambda old, x: x - old,
    "min": numeric.smaller,
    "max": numeric.larger,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "inc": lambda old, x: np.where(old >= x, 0, old + 1),
    "dec": lambda old, x: np.where((old == 0) | (old > x), x, old - 1),
    "swap": lambda old, x: x,
    "cmpswap": lambda old, x, expected: np.where(old == expected, x, old),
}
_SPELLINGS = {"wrxchg": "swap", "storexchg": "swap", "cmpst": "cmpswap", "cmpstore": "cmpswap"}
_NAME = re.compile(r"(?:(global|flat|buffer)_atomic|(ds))_(pk_)?([a-z]+?)(_rtn)?(?:_(bf|[buif])(\d+)|(_x2))?")


class Atomic(NamedTuple):
    space: str
    operation: str
    kind: str
    address: list[str]
    data: list[int]  # the first register of the value, and of the expected one
    result: int | None

    @property
    def size(self) -> int:
        return max(TYPES[self.kind].itemsize, 4)

    def step(self, places: Callable[[Waves], Iterator[tuple[Region, Array]]]) -> Step:
        size, dtype = self.size, TYPES[self.kind]
        verb = {"swap": "swap", "cmpswap": "compare"}.get(self.operation, "update")

        def run(w: Waves) -> None:
            for region, offsets in places(w):
                index = region.locate(w, offsets, size, verb)
                if (misaligned := offsets % size != 0).any():
                    raise w.fault(
                        f"misaligned atomic at offset {offsets[misaligned][0]} of {region.name}",
                        int(misaligned.argmax()),
                    )
                data = [
                    np.stack([w.picked(w.vector(r + i)) for i in range(size // 4)], axis=1).view(dtype)
                    for r in self.data
                ]
                cells = items(region.data, size)
                before = cells[index]
                old = _apply(cells, index, _OPERATIONS[self.operation], data)
                w.memory_is_unchanged &= np.array_equal(before, cells[index])
                for part in range(size // 4) if self.result is not None else ():
                    w.set_vector((self.result or 0) + part, w.spread(old.view(np.uint32)[:, part]))

        return run


def parse(instruction: Instruction, target: Target) -> Atomic | None:
    if not (match := _NAME.fullmatch(instruction.name)):
        return None
    space, name = match[1] or match[2], _SPELLINGS.get(match[4], match[4])
    letter = match[6] or "u"
    if name[1:] in ("min", "max"):
        letter, name = {"s": "i"}.get(name[0], name[0]), name[1:]
    kind = f"{'u' if letter == 'b' else letter}{match[7] or (64 if match[8] else 32)}"
    if name not in _OPERATIONS or kind not in TYPES or bool(match[3]) != kind.endswith("16"):
        return None
    texts = list(instruction.operands)
    hints = instruction.modifiers
    returns = bool(match[5]) or "glc" in hints or "sc0" in hints or "RETURN" in hints.get("th", "")
    result = operands.named_register(texts[0] if space == "buffer" else texts.pop(0)).first if returns else None
    data = [operands.named_register(texts.pop(0 if space == "buffer" else 1)).first]
    if name == "cmpswap":
        data.append(
            operands.named_register(texts.pop(1)).first if space == "ds" else data[0] + TYPES[kind].itemsize // 4
        )
        if match[4] == "cmpst":  # before gfx11, LDS takes the expected value first
            data.reverse()
    return Atomic(space, name, kind, texts, data, result)


def _apply(cells: Array, index: Array, operation: Callable[..., Any], data: list[Array]) -> Array:
    """What each lane found. A round serves the first waiting lane at every address."""
    dtype = data[0].dtype
    found = np.empty_like(data[0])
    waiting = np.argsort(index, kind="stable")
    starts = np.flatnonzero(np.r_[True, index[waiting][1:] != index[waiting][:-1]])
    ends = np.r_[starts[1:], len(index)]
    if operation is np.add and len(starts) * 8 < len(index):  # few addresses, so a running sum for each is quicker
        for start, end in zip(starts, ends, strict=True):
            lanes = waiting[start:end]
            sums = np.add.accumulate(np.vstack([cells[index[lanes[:1]]].view(dtype), data[0][lanes]]), dtype=dtype)
            found[lanes], cells[index[lanes[:1]]] = sums[:-1], sums[-1].view(cells.dtype)
        return found
    if operation is _OPERATIONS["cmpswap"] and dtype.kind == "u" and len(starts) * 8 < len(index):
        for lanes in np.split(waiting, starts[1:]):  # a round for each swap that changes something, which few do
            cell = index[lanes[0]]
            while len(lanes):
                changes = np.flatnonzero((data[1][lanes, 0] == cells[cell]) & (data[0][lanes, 0] != cells[cell]))
                served, lanes = np.split(lanes, [changes[0] + 1 if len(changes) else len(lanes)])
                found[served] = cells[cell]
                cells[cell] = data[0][served[-1], 0] if len(changes) else cells[cell]
        return found
    while len(starts):
        lanes = waiting[starts]
        found[lanes] = old = cells[index[lanes]].view(dtype).reshape(len(lanes), -1)
        new = operation(old, *(values[lanes] for values in data))
        cells[index[lanes]] = new.astype(dtype).view(cells.dtype).reshape(-1)
        more = starts + 1 < ends
        starts, ends = starts[more] + 1, ends[more]
    return found
