"""What each instruction does. Whatever is not here is refused by name, before anything runs."""

import re
from typing import NamedTuple

from hipkiln.emulator import text
from hipkiln.emulator.isa import arithmetic, control, lanes, matrix, transfers
from hipkiln.emulator.isa.control import Jump
from hipkiln.emulator.isa.operands import Step, Target
from hipkiln.emulator.text import Unknown

# The classes that instructions are counted in; the first that matches.
_CLASSES = {
    "matrix": r"v_(wmma|mfma)_",
    "vector": r"v_",
    "lds": r"ds_",
    "scalar_memory": r"s_load_",
    "vector_memory": r"(global|flat|scratch|buffer)_(load|store|atomic)_",
    "branch": r"s_(c?branch|setpc|swappc|endpgm)",
    "barrier": r"s_barrier",
    "wait": r"s_(wait|nop|delay|clause|sleep)|buffer_|global_",
    "scalar": r"",
}


class Decoded(NamedTuple):
    address: int
    text: str
    kind: str
    action: Step | Jump | str  # the last is control.END or control.BARRIER


def decode(address: int, size: int, line: str, target: Target, base: int) -> Decoded:
    """Raises Unknown."""
    halves = [text.parse(address, size, half) for half in line.split(" :: ")]
    first = halves[0]
    action: Step | Jump | str | None
    if len(halves) == 2:
        action = arithmetic.dual(halves, target)
    else:
        action = control.build(first, target, base)
        for unit in (lanes, transfers, matrix, arithmetic):
            action = action or unit.build(first, target)
    if action is None:
        raise Unknown(first.spelling)
    for half in halves:
        for modifier in half.modifiers:
            raise Unknown(f"{half.spelling} with {modifier}")
    return Decoded(address, line, next(name for name, start in _CLASSES.items() if re.match(start, first.name)), action)
