"""Run every variant on this machine's AMD GPU and on the emulator, and compare the two."""

import argparse
from collections import Counter
from pathlib import Path

from hipkiln import files, project
from hipkiln.build.builder import Builder
from hipkiln.errors import Blocked, KilnError, suggest
from hipkiln.gates import hardware
from hipkiln.gates.checker import Checker
from hipkiln.gates.results import BLOCKED, FAILED, PASSED
from hipkiln.spec.load import find_root


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kernels", nargs="*", metavar="KERNEL", help="the default is all")


def run(options: argparse.Namespace) -> int:
    root = find_root(Path.cwd())
    with files.lock_project(root):
        builder = Builder(loaded := project.load(root))
        for name in options.kernels:
            if name not in loaded.spec.kernels:
                raise KilnError(f"no kernel is named {name!r}{suggest(name, loaded.spec.kernels)}")
        checker = Checker(builder, hardware.find())
        archs = [arch for arch in loaded.spec.matrix.archs.values() if checker.gpu(arch) and not arch.chip.is_nvidia]
        if not archs:
            found = (
                "; ".join(gpu.imitation or f"{gpu.name} is {gpu.target}" for gpu in checker.gpus) or "none was found"
            )
            raise KilnError(f"this needs an AMD GPU whose arch is in the matrix: {found}")
        counts: Counter[str] = Counter()
        for arch in archs:
            for unit in builder.units(arch.name):
                if unit.cell.kernel.name in (options.kernels or loaded.spec.kernels):
                    if builder.staleness(unit):
                        builder.build(unit)
                    try:
                        status, detail = checker.outcomes([unit], [checker.job(unit, against_emulator=True)])[0][:2]
                    except KilnError as error:
                        status, detail = BLOCKED if isinstance(error, Blocked) else FAILED, str(error)
                    counts[status] += 1
                    print(
                        f"{ {PASSED: 'agrees', FAILED: 'DIFFERS'}.get(status, status) } {unit.name}: {detail}",
                        flush=True,
                    )
            builder.write_manifest(arch)
        builder.finish()
    print(f"{counts[PASSED]} agree, {counts[FAILED]} differ, {counts[BLOCKED]} blocked")
    return int(bool(counts[FAILED]) or not counts[PASSED])
