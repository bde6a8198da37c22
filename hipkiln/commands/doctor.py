"""Say which compilers and GPUs were found, and what to do about those that were not."""

import argparse
import os
import tempfile
from pathlib import Path

from hipkiln import devices, project
from hipkiln.build.cache import Cache
from hipkiln.errors import KilnError
from hipkiln.spec.load import find_root
from hipkiln.toolchains import embedded, hipcc
from hipkiln.toolchains.choose import NotInstalled, Toolchains


def configure(parser: argparse.ArgumentParser) -> None:
    pass


def run(options: argparse.Namespace) -> int:
    _toolchains()
    _devices()
    cache = Cache()
    used = sum(size for _, size, _ in cache.contents())
    _row("cache", f"{cache.folder}: {used >> 20} MiB of {cache.limit >> 20} MiB")
    try:
        root = find_root(Path.cwd())
    except KilnError:
        _row("project", "none here: run this beside an arch_matrix.yaml to check its archs")
        return 0
    return 0 if _project(root) else 1


def _toolchains() -> None:
    paths = list(hipcc.candidates())
    for path in paths:
        try:
            _row("hipcc", f"{path}: {hipcc.load(path).version}")
        except KilnError as error:
            _row(
                "hipcc",
                f"{path} cannot compile and link a kernel. Mend it, or use the embedded toolchain:\n{error}",
            )
    if not paths:
        _row("hipcc", "not found. To use your own ROCm, put its hipcc on the PATH or set ROCM_PATH")
    if embedded.is_installed():
        _row("embedded", f"{embedded.prefix()}: {', '.join(embedded.PACKAGES[:1] + embedded.BARE_PACKAGES)}")
    else:
        _row("embedded", "not installed. The first `doit` that needs it installs it, without root")
    try:
        nvcc = Toolchains(None).nvidia()
        _row("nvcc", f"{nvcc.path}: {nvcc.version}")
    except KilnError as error:
        _row("nvcc", f"{error}. Only sm_* archs need it")


def _devices() -> None:
    for device in devices.present():
        _row(device.name, f"{device.target}: {device.description}" + f"\n{device.imitation}" * bool(device.imitation))
    for kind in devices.HARDWARE:
        if reason := devices.absence(kind):
            _row(kind, f"no GPU: {reason}")


def _project(root: Path) -> bool:
    try:
        loaded = project.load(root)
    except KilnError as error:
        _row("project", f"{root} has faults:\n{error}")
        return False
    matrix = loaded.spec.matrix
    _row("project", f"{root}: {len(loaded.spec.kernels)} kernels, {len(matrix.archs)} archs")
    toolchains = Toolchains(matrix.toolchain, may_install=False)
    chooser = "HIPKILN_TOOLCHAIN" if os.environ.get("HIPKILN_TOOLCHAIN") else "the matrix"
    _row(
        "choice",
        f"{toolchains.choice}, by {chooser}" if toolchains.choice else "hipcc if it works, else embedded",
    )
    healthy = True
    for arch in matrix.archs.values():
        try:
            toolchain = toolchains.for_vendor(arch.chip.is_nvidia)
            with tempfile.TemporaryDirectory() as folder:
                if refusal := toolchain.refusal(root, arch.name, Path(folder)):
                    raise KilnError(refusal)
            _row(arch.name, f"ok: {toolchain.name}, {toolchain.version}")
        except NotInstalled as error:
            _row(arch.name, str(error))
        except KilnError as error:
            _row(arch.name, f"{'blocked' if arch.optional else 'error'}: {error}")
            healthy &= arch.optional
    return healthy


def _row(name: str, text: str) -> None:
    print(f"{name:<9} {text}".replace("\n", "\n" + " " * 10))
