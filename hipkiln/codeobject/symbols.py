"""Find the kernel that a manifest's `symbol` means."""

import re
import shutil
import subprocess
from collections.abc import Sequence
from functools import cache

from hipkiln.codeobject import KernelInfo
from hipkiln.errors import KilnError, suggest


def find(wanted: str, kernels: Sequence[KernelInfo], demangler: str | None) -> KernelInfo:
    """By its exact symbol, or by as much of its demangled name as makes it unique."""
    for kernel in kernels:
        if kernel.symbol == wanted:
            return kernel
    names = demangled(kernels, demangler)
    pattern = re.compile(rf"(^|::){re.escape(_tight(wanted))}($|[<(])")
    matches = [index for index, name in enumerate(names) if pattern.search(_head(name, wanted))]
    if len(matches) == 1:
        return kernels[matches[0]]
    if matches:
        raise KilnError(f"the symbol '{wanted}' could be {' or '.join(names[i] for i in matches)}: spell out one")
    advice = suggest(wanted, names) if names else " (it has no __global__ function on this arch)"
    if any(name.startswith("_Z") for name in names):
        advice += "; install c++filt to use demangled names"
    raise KilnError(f"the object has no kernel '{wanted}'{advice}")


def demangled(kernels: Sequence[KernelInfo], demangler: str | None) -> list[str]:
    demangler = demangler or shutil.which("llvm-cxxfilt") or shutil.which("c++filt")
    return _demangled(tuple(kernel.symbol for kernel in kernels), demangler)


def _tight(name: str) -> str:
    return name.replace(" ", "")


def _head(name: str, wanted: str) -> str:
    """The name without the argument lists that `wanted` does not spell, since those hold names too."""
    name = _tight(name.replace("(anonymous namespace)::", ""))
    for bracket in "(<":
        if bracket in wanted:
            break
        name = name.partition(bracket)[0]
    return name


@cache
def _demangled(symbols: tuple[str, ...], demangler: str | None) -> list[str]:
    if not demangler or not any(symbol.startswith("_Z") for symbol in symbols):
        return list(symbols)
    done = subprocess.run([demangler], input="\n".join(symbols), capture_output=True, text=True, check=True)
    return [line.removeprefix("void ") for line in done.stdout.splitlines()]
