"""Branches, calls, barriers, and the instructions that only order or time things."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hipkiln.emulator.isa import operands
from hipkiln.emulator.isa.operands import Step, Target
from hipkiln.emulator.text import Instruction, Unknown
from hipkiln.emulator.waves import SCC, VCC, Array, Fault, Waves

END, BARRIER = "end", "barrier"
# Memory is always coherent here, and every result is ready at once.
_NO_EFFECT = re.compile(
    r"s_(nop|wait\w*|delay_alu|clause|sleep|setprio|inst_prefetch|set_inst_prefetch_distance|prefetch_\w+|denorm_mode"
    r"|barrier_signal|set_gpr_idx_off|dcache_\w+|gl1_inv|icache_inv|singleuse_vdst)|v_nop"
    r"|buffer_(gl[01]_inv|wbinvl1(_vol)?|wbl2|invl2|inv)|global_(inv|wb|wbinv)"
)
_CONDITIONS: dict[str, Callable[[Waves], Array]] = {
    "scc0": lambda w: w.scalar(SCC)[:, 0] == 0,
    "scc1": lambda w: w.scalar(SCC)[:, 0] != 0,
    "vccz": lambda w: ~w.mask(VCC).any(axis=1),
    "vccnz": lambda w: w.mask(VCC).any(axis=1),
    "execz": lambda w: ~w.active.any(axis=1),
    "execnz": lambda w: w.active.any(axis=1),
}


class Jump(NamedTuple):
    """Gives each wave's next address, from the start of the code object."""

    where: Callable[[Waves], Array]


def build(instruction: Instruction, target: Target, base: int) -> Step | Jump | str | None:
    """`base` is the address at which the code object is loaded."""
    name, texts = instruction.name, instruction.operands
    after = instruction.address + instruction.size
    if name in ("s_barrier_wait", "s_barrier_signal") and texts[0] not in ("-1", "0xffff"):
        raise Unknown("a named barrier")
    if name in ("s_barrier", "s_barrier_wait"):
        return BARRIER
    if name == "s_endpgm":
        return END
    if _NO_EFFECT.fullmatch(name) or _is_harmless(instruction):
        instruction.modifiers.clear()
        return lambda w: None
    # The last two are parts of a trap or of a call to the host, and the emulator stops before they are reached.
    if name in ("s_trap", "s_code_end", "s_sethalt") or re.search("MSG_(INTERRUPT|RTN_GET_DOORBELL)", instruction.text):
        return trap("it trapped")
    if name == "s_set_gpr_idx_on":
        write, read = operands.writer("m0", "u32"), operands.word(texts[0])
        return lambda w: write(w, read(w) & 255)
    if name == "s_branch" or name.removeprefix("s_cbranch_") in _CONDITIONS:
        goal = after + 4 * ((int(texts[0], 0) + 0x8000) % 0x10000 - 0x8000)
        taken = _CONDITIONS.get(name.removeprefix("s_cbranch_"), lambda w: np.ones(1, bool))
        return Jump(lambda w: np.where(taken(w), goal, after))
    if name not in ("s_getpc_b64", "s_setpc_b64", "s_swappc_b64"):
        return None
    here = np.full((1, 1), base + after, np.uint64)
    link = operands.writer("null" if name == "s_setpc_b64" else texts[0], "u64")
    if name == "s_getpc_b64":
        return lambda w: link(w, here)
    address = operands.reader(texts[-1], "i64")

    def call(w: Waves) -> Array:
        goals = address(w)[:, 0] - base
        link(w, here)
        return goals

    return Jump(call)


def trap(message: str) -> Step:
    def step(w: Waves) -> None:
        raise Fault(message, int(w.numbers[0]), int(w.active[0].argmax()))

    return step


def _is_harmless(instruction: Instruction) -> bool:
    """Freeing registers early, setting up scratch, and the denormal modes. Denormals are never flushed here."""
    pattern = r"s_sendmsg sendmsg\(MSG_DEALLOC_VGPRS\)|s_setreg\w+ hwreg\(HW_REG_(FLAT_SCR_\w+|(WAVE_)?MODE, [46], 2)\)"
    return bool(re.match(pattern, instruction.text))
