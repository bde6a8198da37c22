"""Turn a row and an instruction's operands into a step, in each of the encodings: plain, SDWA, DPP, packed, dual."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hipkiln.emulator.isa import lanes, numeric, operands, vector  # noqa: F401  (`vector` fills the table)
from hipkiln.emulator.isa.operands import TYPES, Field, Reader, Step, Target, Writer
from hipkiln.emulator.isa.rows import ROWS, Row
from hipkiln.emulator.text import Instruction, Unknown
from hipkiln.emulator.waves import Array, Waves

_FIELDS = {"DWORD": Field(), "WORD_0": Field(0, 16), "WORD_1": Field(16, 16)}
_FIELDS |= {f"BYTE_{index}": Field(8 * index, 8) for index in range(4)}
_HALVES = Field(0, 16), Field(16, 16)
_SATURATING = re.compile(r"v_(pk_)?(add|sub|subrev|mad)_[ui](16|32)(_[ui]16)?|v_dot.*")


class Operation(NamedTuple):
    """In two parts, because the halves of a dual instruction both read before either writes."""

    compute: Callable[[Waves], Sequence[Array]]
    writers: Sequence[Writer]


def build(instruction: Instruction, target: Target) -> Step | None:
    move = lanes.dpp(instruction, target)
    found = operation(instruction, target, move)
    if found is None:
        return None
    compute, writers = found

    def step(w: Waves) -> None:
        for write, value in zip(writers, compute(w), strict=True):
            write(w, value)

    return move.masking(step) if move else step


def dual(halves: Sequence[Instruction], target: Target) -> Step:
    first, second = (operation(half, target) for half in halves)
    if first is None or second is None:
        raise Unknown(halves[first is not None].spelling)

    def step(w: Waves) -> None:
        (one,), (other,) = first.compute(w), second.compute(w)
        other = other.copy()
        first.writers[0](w, one)
        second.writers[0](w, other)

    return step


def operation(instruction: Instruction, target: Target, move: lanes.Dpp | None = None) -> Operation | None:
    name = instruction.name
    if name.startswith("v_fma_mix"):
        return _mixed(instruction)
    if name.startswith("v_pk_"):
        return _packed(instruction)
    if name in ("v_dot2_f32_f16", "v_dot2_f32_bf16") and not move:
        return _dot(instruction)
    row = _row(name, target)
    if row is None:
        return None
    if instruction.spelling == "v_dual_cndmask_b32":
        instruction.operands.append("vcc")
    texts = _texts(instruction, [*row.results, *row.sources])
    results, sources = ([slot.partition(":")[0] for slot in slots] for slots in (row.results, row.sources))
    high = instruction.take_list("op_sel")
    readers = []
    for index, (text, kind, slot) in enumerate(zip(texts[len(results) :], sources, row.sources, strict=True)):
        part = _FIELDS.get(instruction.modifiers.pop(f"src{index}_sel", ""))
        if high[-1] if slot.endswith(":0") else index < len(high) - 1 and high[index]:
            part = _half_of(kind)
        readers.append(
            _lane if text == "lane" else operands.reader(text, kind, part, move.fetch if move and index == 0 else None)
        )
    part = _FIELDS.get(instruction.modifiers.pop("dst_sel", "")) or (_half_of(results[0]) if high[-1] else None)
    # On gfx9 most 16-bit results clear the top half. The scalar unit's always do.
    clears = (target.generation == 9 and len(sources) < 3 and not high[-1]) or name.startswith(("s_", "v_s_"))
    unused = instruction.modifiers.pop("dst_unused", "PAD" if clears else "PRESERVE").removeprefix("UNUSED_")
    writers = [operands.writer(texts[0], results[0], part, unused)]
    writers += map(operands.writer, texts[1:], results[1:])
    function = _modified(instruction, row, results[0])
    if len(writers) > 1:
        return Operation(lambda w: function(*[read(w) for read in readers]), writers)
    return Operation(lambda w: (function(*[read(w) for read in readers]),), writers)


def _row(name: str, target: Target) -> Row | None:
    if name.startswith("v_cmpx_") and (row := ROWS.get(name.replace("cmpx", "cmp"))):
        if target.generation > 9:
            return row._replace(results=["mask:exec"])
        return Row(["mask", "mask:exec"], row.sources, lambda a, b: (row.function(a, b),) * 2)
    if name not in ROWS and re.fullmatch(r"(v_)?s_\w+_f(16|32)(_\w+)?", name):
        return ROWS.get(re.sub(r"^(v_)?s_", "v_", name))
    return ROWS.get(name)


def _texts(instruction: Instruction, slots: Sequence[str]) -> list[str]:
    if len(instruction.operands) != sum(":" not in slot for slot in slots):
        raise Unknown(f"this form of {instruction.spelling}")
    given = iter(instruction.operands)
    hidden = (slot.partition(":")[2] for slot in slots)
    return [instruction.operands[int(text)] if text.isdigit() else text or next(given) for text in hidden]


def _lane(w: Waves) -> Array:
    return np.arange(w.lanes)[None]


def _half_of(kind: str) -> Field:
    if kind not in TYPES or TYPES[kind].itemsize != 2:
        raise Unknown("op_sel on a whole register")
    return _HALVES[1]


def _modified(instruction: Instruction, row: Row, kind: str) -> Callable[..., Any]:
    """The row's function with its own modifiers, the output scale and the clamp."""
    function = row.function
    if code := getattr(function, "__code__", None):
        names = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
        take = {name: instruction.take_list if name.startswith("neg") else instruction.take for name in names}
        function = partial(function, **{name: take[name](name) for name in names}) if names else function
    if len(row.results) > 1 or kind not in TYPES:
        if instruction.name in ("v_add_co_u32", "v_sub_co_u32") and instruction.take("clamp"):
            limit = np.uint32(0xFFFFFFFF if "add" in instruction.name else 0)
            return lambda a, b: (np.where((pair := function(a, b))[1], limit, pair[0]), pair[1])
        return function
    if "f" in kind:
        scale, clamp = instruction.take("mul", 1) / instruction.take("div", 1), instruction.take("clamp")
        if clamp:
            return lambda *sources: np.fmin(np.fmax(function(*sources) * scale, 0), 1)
        return function if scale == 1 else lambda *sources: function(*sources) * scale
    if _SATURATING.fullmatch(instruction.name) and instruction.take("clamp"):
        limits = np.iinfo(TYPES[kind])
        if "dot" in instruction.name:
            return lambda *sources: function(*sources).clip(limits.min, limits.max)
        return lambda *sources: function(*map(numeric.wide, sources)).clip(limits.min, limits.max)
    return function


def _packed(instruction: Instruction) -> Operation | None:
    """The plain row twice: on two halves of a register, or on two registers."""
    row = ROWS.get(instruction.name.replace("pk_", ""))
    if row is None or len(row.results) != 1:
        return None
    kind, (result, *texts) = row.results[0], instruction.operands
    is_wide = TYPES[kind].itemsize == 4
    selectors = [instruction.take_list("op_sel"), instruction.take_list("op_sel_hi", 1)]
    negations = [instruction.take_list("neg_lo"), instruction.take_list("neg_hi")]
    if instruction.name == "v_pk_mov_b32":  # each result has a source of its own
        readers = [[_piece(texts[index], kind, selectors[0][index], False)] for index in (0, 1)]
    else:
        texts = _texts(instruction, [kind, *row.sources])[1:]
        kinds = [slot.partition(":")[0] for slot in row.sources]
        readers = [list(map(_piece, texts, kinds, selectors[half], negations[half])) for half in (0, 1)]
    function = _modified(instruction, row, kind)
    if is_wide:
        first = operands.named_register(result).first
        writers = [operands.writer(f"v{first + half}", kind) for half in (0, 1)]
    else:
        writers = [operands.writer(result, kind, half) for half in _HALVES]
    return Operation(lambda w: [np.array(function(*[read(w) for read in half])) for half in readers], writers)


def _piece(text: str, kind: str, half: int, negate: int) -> Reader:
    if TYPES[kind].itemsize == 2:
        read = operands.reader(text, kind, _HALVES[half])
    else:
        bits = operands.word(text, half, kind)
        read = lambda w: bits(w).view(TYPES[kind])  # noqa: E731
    return (lambda w: -read(w)) if negate else read


def _dot(instruction: Instruction) -> Operation:
    """Its pairs are chosen and negated as a packed instruction's are."""
    result, *texts = instruction.operands
    kind = instruction.name.rpartition("_")[2]
    selectors = [instruction.take_list("op_sel"), instruction.take_list("op_sel_hi", 1)]
    negations = [instruction.take_list("neg_lo"), instruction.take_list("neg_hi")]
    pairs = [[_piece(texts[i], kind, selectors[half][i], negations[half][i]) for half in (0, 1)] for i in (0, 1)]
    addend = _piece(texts[2], "f32", 0, negations[0][2])
    function = _modified(instruction, ROWS[instruction.name], "f32")
    return Operation(
        lambda w: (function(*[numeric.pack(low(w), high(w)) for low, high in pairs], addend(w)),),
        [operands.writer(result, "f32")],
    )


def _mixed(instruction: Instruction) -> Operation | None:
    """An f32 multiply-add, each of whose sources may be either half of a register."""
    results = {
        "v_fma_mix_f32": ("f32", None),
        "v_fma_mixlo_f16": ("f16", _HALVES[0]),
        "v_fma_mixhi_f16": ("f16", _HALVES[1]),
    }
    if instruction.name not in results:
        return None
    kind, part = results[instruction.name]
    choices = zip(
        instruction.operands[1:], instruction.take_list("op_sel_hi"), instruction.take_list("op_sel"), strict=False
    )
    readers = [
        operands.reader(text, "f16", _HALVES[half]) if is_half else operands.reader(text, "f32")
        for text, is_half, half in choices
    ]
    function = _modified(instruction, ROWS["v_mad_f32" if "mad" in instruction.spelling else "v_fma_f32"], kind)
    return Operation(
        lambda w: (function(*[read(w).astype(np.float32) for read in readers]),),
        [operands.writer(instruction.operands[0], kind, part)],
    )
