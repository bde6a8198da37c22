"""Loads, stores and atomics, in every address space."""

import re
from collections.abc import Callable, Iterator

import numpy as np

from hipkiln.emulator.isa import atomics, operands
from hipkiln.emulator.isa.operands import Field, Step, Target
from hipkiln.emulator.memory import PRIVATE_BASE, Region
from hipkiln.emulator.text import Instruction, Unknown
from hipkiln.emulator.waves import Array, Waves

# Each region that the active lanes address, with their offsets in it
Places = Callable[[Waves], Iterator[tuple[Region, Array]]]

_PLAIN = re.compile(r"(global|flat|scratch|buffer|ds|s)_(load|store)(_2addr)?(_stride64)?_([bui])(\d+)(_d16)?(_hi)?")
_CACHE_HINTS = ("glc", "slc", "dlc", "sc0", "sc1", "nt", "scc", "nv", "th", "scope")


def build(instruction: Instruction, target: Target) -> Step | None:
    if transposing := re.fullmatch(r"ds_load_b64_tr_b(8|16)", instruction.name):
        return _transposed_load(instruction, int(transposing[1]) // 8)
    plain, atomic = _PLAIN.fullmatch(instruction.name), atomics.parse(instruction, target)
    if not plain and not atomic:
        return None
    for hint in _CACHE_HINTS:
        instruction.modifiers.pop(hint, None)
    if atomic:
        return atomic.step(_places(instruction, atomic.space, atomic.address, atomic.size))
    assert plain
    space, verb, is_pair, is_wide, sign, bits, is_half, is_high = plain.groups()
    size, texts = int(bits) // 8, list(instruction.operands)
    if space == "s":
        return _scalar_load(instruction, size, sign) if verb == "load" else None
    data = [texts.pop(0 if verb == "load" or space == "buffer" else 1)]
    if is_pair and verb == "store":
        data.append(texts.pop(1))
    if is_pair:
        scale = size * (64 if is_wide else 1)
        places = [_lds(texts[0], instruction.take(name) * scale) for name in ("offset0", "offset1")]
    elif space == "buffer" and size > 4:  # its range is checked for each word
        offset = instruction.take("offset")
        has_offset = instruction.take("offen")
        places, size = [_buffer(texts, offset + start, has_offset, 4) for start in range(0, size, 4)], 4
    else:
        places = [_places(instruction, space, texts, size)]
    starts = [operands.named_register(text).first for text in data]
    starts += [starts[0] + index * size // 4 for index in range(len(starts), len(places))]
    if verb == "store":
        return _store(places, starts, size, bool(is_high) or operands.named_register(data[0]).is_high)
    return _load(places, starts, size, sign, Field(16 if is_high else 0, 16) if is_half else None, space == "buffer")


def _load(places: list[Places], starts: list[int], size: int, sign: str, half: Field | None, zeros: bool) -> Step:
    dtype = f"{'i' if sign == 'i' else 'u'}{min(size, 4)}"
    writers = [
        [operands.writer(f"v{start + index}", "u16" if half else "u32", half) for index in range(-(-size // 4))]
        for start in starts
    ]

    def step(w: Waves) -> None:
        results = []  # nothing is written until every address has been read
        for place, registers in zip(places, writers, strict=True):
            if zeros:  # for the lanes that are out of a buffer's range
                results.append((registers, w.active, np.zeros((1, 1, 1), np.uint32)))
            for region, offsets in place(w):
                results.append((registers, w.active, w.spread(region.load(w, offsets, size).view(dtype))))
        active = w.active
        for registers, mask, values in results:
            if mask is not w.active:
                w.set_active(mask)
            for index, write in enumerate(registers):
                write(w, values[..., index])
        if active is not w.active:
            w.set_active(active)

    return step


def _transposed_load(instruction: Instruction, size: int) -> Step:
    """gfx950's. What 16 lanes read makes rows of 16 elements of `size` bytes, and each lane gets one column."""
    first = operands.named_register(instruction.operands[0]).first
    place = _lds(instruction.operands[1], instruction.take("offset"))

    def step(w: Waves) -> None:
        if (w.active.any(axis=1) != w.active.all(axis=1)).any():
            raise Unknown(f"{instruction.spelling} with inactive lanes")
        for region, offsets in place(w):
            rows = region.load(w, offsets, 8).view(f"u{size}").reshape(-1, 8 // size, 16)
            words = w.spread(np.ascontiguousarray(rows.transpose(0, 2, 1)).view(np.uint32).reshape(-1, 2))
            for index in range(2):
                w.set_vector(first + index, words[..., index])

    return step


def _store(places: list[Places], starts: list[int], size: int, is_high: bool) -> Step:
    def step(w: Waves) -> None:
        for place, start in zip(places, starts, strict=True):
            for region, offsets in place(w):
                words = np.stack([w.picked(w.vector(start + index)) for index in range(-(-size // 4))], axis=1)
                region.store(w, offsets, words.view(np.uint8)[:, 2 * is_high :][:, :size])

    return step


def _scalar_load(instruction: Instruction, size: int, sign: str) -> Step:
    result, base, offset = instruction.operands
    first, read = operands.named_register(result).first, operands.reader(base, "u64")
    fixed = instruction.take("offset") + (0 if operands.register(offset) else int(offset, 0))
    extra = operands.word(offset if operands.register(offset) else "0")
    dtype = f"{'i' if sign == 'i' else 'u'}{min(size, 4)}"

    def step(w: Waves) -> None:
        addresses = read(w).view(np.int64) + extra(w) + fixed & -min(size, 4)
        words = np.empty((len(addresses), -(-size // 4)), np.uint32)
        with w.only(np.ones(addresses.shape, bool)):
            for region, offsets in w.memory.regions(w, addresses):
                words[w.active[:, 0]] = region.load(w, offsets, size).view(dtype)
        for index in range(words.shape[1]):
            w.set_scalar(first + index, words[:, index : index + 1])

    return step


def _places(instruction: Instruction, space: str, texts: list[str], size: int) -> Places:
    offset = instruction.take("offset")
    if space == "ds":
        return _lds(texts[0], offset)
    if space == "buffer":
        return _buffer(texts, offset, instruction.take("offen"), size)
    if space == "scratch":
        lane_part, wave_part = (operands.reader("0" if text == "off" else text, "i32") for text in texts)
        return lambda w: _within(w, w.scratch, lane_part(w) + wave_part(w) + offset)
    if space == "flat" or texts[1] == "off":
        address = operands.reader(texts[0], "i64")
        return lambda w: w.memory.regions(w, address(w) + offset, space == "flat")
    index, base = operands.word(texts[0]), operands.reader(texts[1], "i64")
    return lambda w: w.memory.regions(w, base(w) + offset + index(w))


def _lds(text: str, offset: int) -> Places:
    address = operands.reader(text, "i32")
    return lambda w: _within(w, w.lds, address(w) + offset)


def _within(w: Waves, region: Region, offsets: Array) -> Iterator[tuple[Region, Array]]:
    if w.active_count:
        yield region, w.picked(offsets).astype(np.int64)


def _buffer(texts: list[str], offset: int, has_offset: int, size: int) -> Places:
    """Through a descriptor: of scratch, or of plain bytes with a range beyond which nothing is accessed."""
    lane_part, wave_part = operands.word(texts[0] if has_offset else "0"), operands.word(texts[2])
    low, high, limit = (operands.word(texts[1], index) for index in range(3))

    def places(w: Waves) -> Iterator[tuple[Region, Array]]:
        base = operands.join(low(w), high(w) & 0xFFFF).view(np.int64)
        if (base >> 32 == PRIVATE_BASE >> 32).all():  # its scalar offsets count the bytes of a whole wave
            start = (base - PRIVATE_BASE + wave_part(w)) // w.lanes
            yield from _within(w, w.scratch, start + (lane_part(w) + offset).view(np.int32))
            return
        start = (lane_part(w) + offset).astype(np.int64)
        inside = w.active & (start + size <= limit(w))
        if (high(w) >> 16).any() or (inside & (start + wave_part(w) + size > limit(w))).any():
            raise Unknown("a buffer with a stride, or with a scalar offset that leaves its range")
        with w.only(inside):
            yield from w.memory.regions(w, base + wave_part(w) + start)

    return places
