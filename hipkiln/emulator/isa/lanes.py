"""Moving values between lanes, and between registers by a run-time index."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hipkiln.emulator.isa import operands
from hipkiln.emulator.isa.operands import Step, Target
from hipkiln.emulator.text import Instruction, Unknown
from hipkiln.emulator.waves import EXEC, M0, Array, Fault, Waves

_NONE = -1
# The lane that lane i reads, given the control's number. A row is 16 lanes.
_DPP: dict[str, Callable[[Array, int], Array]] = {
    "row_shl": lambda i, k: np.where(i % 16 + k < 16, i + k, _NONE),
    "row_shr": lambda i, k: np.where(i % 16 >= k, i - k, _NONE),
    "row_ror": lambda i, k: i & ~15 | i - k & 15,
    "row_mirror": lambda i, k: i ^ 15,
    "row_half_mirror": lambda i, k: i ^ 7,
    "row_share": lambda i, k: i & ~15 | k,
    "row_newbcast": lambda i, k: i & ~15 | k,
    "row_xmask": lambda i, k: i ^ k,
    "row_bcast": lambda i, k: np.where(i > k, (i & ~k) - 1, _NONE),
    "wave_shl": lambda i, k: np.where(i < 63, i + 1, _NONE),
    "wave_shr": lambda i, k: i - 1,
    "wave_rol": lambda i, k: i + 1 & 63,
    "wave_ror": lambda i, k: i - 1 & 63,
}


class Dpp(NamedTuple):
    """An instruction's first source comes from another lane."""

    source: Array
    enabled: Array
    zero_if_none: bool  # otherwise a lane without a source is not written
    reads_inactive: bool

    def fetch(self, w: Waves, bits: Array) -> Array:
        return np.where(self._valid(w), np.broadcast_to(bits, w.active.shape)[:, self.source], np.uint32(0))

    def masking(self, step: Step) -> Step:
        def masked(w: Waves) -> None:
            with w.only(w.active & self.enabled & (self.zero_if_none or self._valid(w))):
                step(w)

        return masked

    def _valid(self, w: Waves) -> Array:
        exists = self.source != _NONE
        return exists if self.reads_inactive else exists & w.mask(EXEC)[:, self.source]


def dpp(instruction: Instruction, target: Target) -> Dpp | None:
    lane = np.arange(target.lanes)
    is_eight = "dpp8" in instruction.modifiers
    if is_eight or "quad_perm" in instruction.modifiers:
        choices = np.array(instruction.take_list("dpp8" if is_eight else "quad_perm"))
        source = lane - lane % len(choices) + choices[lane % len(choices)]
    elif control := next((name for name in _DPP if name in instruction.modifiers), None):
        source = _DPP[control](lane, instruction.take(control))
    else:
        return None
    if "cmpx" in instruction.name:
        raise Unknown(f"{instruction.spelling} with DPP")
    rows, banks = instruction.take("row_mask", 15), instruction.take("bank_mask", 15)
    enabled = (rows >> lane // 16 & banks >> lane // 4 % 4 & 1).astype(bool)
    return Dpp(
        source,
        enabled,
        instruction.modifiers.pop("bound_ctrl", None) is not None or is_eight,
        bool(instruction.take("fi")),
    )


def build(instruction: Instruction, target: Target) -> Step | None:
    builder = next((made for pattern, made in _BUILDERS.items() if re.fullmatch(pattern, instruction.name)), None)
    return builder and builder(instruction, np.arange(target.lanes)[None], target)


def _from(w: Waves, bits: Array, source: Array) -> Array:
    return np.take_along_axis(np.broadcast_to(bits, w.active.shape), source.astype(np.intp), axis=1)


def _read_lane(instruction: Instruction, lane: Array, target: Target) -> Step:
    result, source, *which = instruction.operands
    write, read = operands.writer(result, "u32"), operands.word(source)
    if not which:
        return lambda w: write(w, _from(w, read(w), w.active.argmax(axis=1, keepdims=True)))
    number = operands.word(which[0])
    return lambda w: write(w, _from(w, read(w), number(w) % w.lanes))


def _write_lane(instruction: Instruction, lane: Array, target: Target) -> Step:
    write = operands.writer(instruction.operands[0], "u32")
    read, number = map(operands.word, instruction.operands[1:])

    def step(w: Waves) -> None:
        with w.only(np.broadcast_to(lane == number(w) % w.lanes, w.active.shape)):  # whatever EXEC is
            write(w, read(w))

    return step


def _permlane(instruction: Instruction, lane: Array, target: Target) -> Step:
    write = operands.writer(instruction.operands[0], "u32")
    read, *selectors = map(operands.word, instruction.operands[1:])
    reads_inactive, zero_if_none = instruction.take_list("op_sel")[:2]
    row = lane & ~15 ^ 16 * ("x16" in instruction.name)

    def step(w: Waves) -> None:
        if "var" in instruction.name:
            source = row | selectors[0](w) & 15
        else:
            source = row | np.where(lane & 8, selectors[1](w), selectors[0](w)) >> lane % 8 * 4 & 15
        valid = _from(w, w.active, source) | bool(reads_inactive)
        with w.only(w.active & (valid | bool(zero_if_none))):
            write(w, np.where(valid, _from(w, read(w), source), 0))

    return step


def _permlane64(instruction: Instruction, lane: Array, target: Target) -> Step:
    write, read = operands.writer(instruction.operands[0], "u32"), operands.word(instruction.operands[1])
    return (lambda w: write(w, _from(w, read(w), lane ^ 32))) if target.lanes == 64 else lambda w: None


def _permlane_swap(instruction: Instruction, lane: Array, target: Target) -> Step:
    """The odd rows, or the upper half, of the first register trade places with the others of the second."""
    span = 16 if "16" in instruction.name else 32
    writers = [operands.writer(text, "u32") for text in instruction.operands]
    readers = [operands.word(text) for text in instruction.operands]

    def step(w: Waves) -> None:
        if not w.all_active:
            raise Unknown(f"{instruction.spelling} with inactive lanes")
        a, b = (read(w) for read in readers)
        results = np.where(lane & span, _from(w, b, lane ^ span), a), np.where(lane & span, b, _from(w, a, lane ^ span))
        for write, result in zip(writers, results, strict=True):
            write(w, result)

    return step


def _permute(instruction: Instruction, lane: Array, target: Target) -> Step:
    write = operands.writer(instruction.operands[0], "u32")
    address, read = map(operands.word, instruction.operands[1:])
    offset = instruction.take("offset")
    span = 64 if target.generation == 9 else 32 if target.generation < 12 else target.lanes

    def step(w: Waves) -> None:
        other = lane - lane % span + (address(w) + offset) // 4 % span
        if instruction.name == "ds_bpermute_b32":
            write(w, _from(w, read(w) if w.all_active else np.where(w.active, read(w), 0), other))
        else:
            result = np.zeros(w.active.shape, np.uint32)
            result[np.nonzero(w.active)[0], w.picked(other)] = w.picked(read(w))
            write(w, result)

    return step


def _swizzle(instruction: Instruction, lane: Array, target: Target) -> Step:
    write, read = operands.writer(instruction.operands[0], "u32"), operands.word(instruction.operands[1])
    mode, *words = instruction.modifiers.pop("offset", "swizzle(BITMASK_PERM,00000)")[8:-1].replace('"', "").split(",")
    if mode == "BITMASK_PERM":
        keep, ones, flip = (sum(1 << 4 - i for i, c in enumerate(words[0]) if c in kinds) for kinds in ("pi", "1", "i"))
        source = (lane & (keep | 32) | ones) ^ flip
    elif mode == "QUAD_PERM":
        source = lane & ~3 | np.array(words, int)[lane & 3]
    elif mode in ("SWAP", "REVERSE"):
        source = lane ^ int(words[0]) - (mode == "REVERSE")
    elif mode == "BROADCAST":
        source = lane & -int(words[0]) | int(words[1])
    else:
        raise Unknown("this mode of ds_swizzle_b32")
    return lambda w: write(w, _from(w, np.where(w.active, read(w), 0), source))


def _relative(instruction: Instruction, lane: Array, target: Target) -> Step:
    """M0 is added to the number of the source, or of the destination."""
    mode = instruction.name.split("_")[1].removeprefix("movrel")
    result, source = instruction.operands
    place, width = operands.named_register(result), 2 if instruction.name.endswith("64") else 1
    file = "v" if place.is_vector else "s"

    def step(w: Waves) -> None:
        offsets = w.scalar(M0) & (255 if target.generation == 9 and place.is_vector else 0xFFFFFFFF)
        for offset in map(int, np.unique(offsets)):
            chosen = offsets == offset
            if place.is_vector and not (w.active & chosen).any():
                continue
            to = place.first + offset * ("d" in mode)
            start = operands.named_register(source).first + offset if "s" in mode else 0
            if max(to, start) + width > len(w.v if place.is_vector else w.s):
                raise Fault("out-of-bounds index into a private array", int(w.numbers[chosen.argmax()]), None)
            for part in range(width):
                bits = operands.word(f"{file}{start}" if "s" in mode else source, part)(w)
                operands.writer(f"{file}{to + part}", "u32")(
                    w, np.where(chosen, bits, operands.word(f"{file}{to + part}")(w))
                )

    return step


_BUILDERS: dict[str, Callable[[Instruction, Array, Target], Step]] = {
    r"v_read(first)?lane_b32": _read_lane,
    r"v_writelane_b32": _write_lane,
    r"v_permlanex?16(_var)?_b32": _permlane,
    r"v_permlane64_b32": _permlane64,
    r"v_permlane(16|32)_swap_b32": _permlane_swap,
    r"ds_b?permute_b32": _permute,
    r"ds_swizzle_b32": _swizzle,
    r"[vs]_movrel(s|d|sd)_b(32|64)": _relative,
}
