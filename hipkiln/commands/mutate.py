"""Plant faults in each variant's machine code, and list those that its cases do not notice."""

import argparse
from typing import TYPE_CHECKING, Any

from hipkiln.commands import output
from hipkiln.commands.sessions import open_session
from hipkiln.console.output import say
from hipkiln.errors import KilnError

if TYPE_CHECKING:
    from hipkiln.pipeline.mutate import MutatedUnit


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kernels", nargs="*", metavar="KERNEL", help="or KERNEL:VARIANT; the default is all")
    parser.add_argument("--arch", action="append", default=[], help="the default is every arch that the emulator runs")
    parser.add_argument("--faults", type=int, default=40, metavar="N", help="the most for each variant (default: 40)")


def run(options: argparse.Namespace) -> int:
    from hipkiln.console.mutation import describe_unit, summarize
    from hipkiln.pipeline.mutate import mutate

    if options.faults < 1:
        raise KilnError(f"--faults must be at least 1, not {options.faults}")
    units = []
    with open_session(options) as session:
        for mutated in mutate(session, options.kernels, options.arch, options.faults):
            units.append(mutated)
            say("\n".join(describe_unit(mutated)))
    faults = [fault for mutated in units for fault in mutated.faults]
    summary = f"emulated: {summarize(faults)}" if faults else "no fault could be planted"
    output.show(options, {"results": list(map(_to_row, units))}, [summary])
    return 0 if faults else 1


def _to_row(mutated: "MutatedUnit") -> dict[str, Any]:
    return {
        **mutated.unit._asdict(),
        "skipped": mutated.skipped,
        "coverage": mutated.coverage._asdict() if mutated.coverage else None,
        "failing_cases": mutated.failing_cases,
        "faults": [fault._asdict() for fault in mutated.faults],
    }
