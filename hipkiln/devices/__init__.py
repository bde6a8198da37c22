"""Where kernels run: HIP, CUDA or the emulator, behind one interface. Each back end is imported when it is used."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

from hipkiln.errors import DeviceError

if TYPE_CHECKING:
    from hipkiln.devices.base import Device

EMULATED_CUS = 4  # few, so that a grid sized by them stays small and its loops take several rounds

HARDWARE = ("hip", "cuda")
_open: dict[str, Device] = {}
_lock = threading.Lock()


def line_bytes(chip: str) -> int:
    """Of the cache lines that the emulator counts."""
    return 64 if chip.startswith("gfx90") else 128


def chosen() -> str | None:
    """The device that HIPKILN_DEVICE names."""
    name = os.environ.get("HIPKILN_DEVICE")
    return canonical(name) if name else None


def canonical(name: str) -> str:
    match = re.fullmatch(r"(hip|cuda)(?::(\d+))?|emulated:\S+", name.strip().lower())
    if not match:
        raise DeviceError(f"{name!r} is no device: write hip:0, cuda:0 or emulated:gfx1201")
    return f"{match[1]}:{int(match[2] or 0)}" if match[1] else match[0]


def get(name: str | None = None) -> Device:
    """By name. Without one it is HIPKILN_DEVICE's, or else this thread's current GPU, and never the emulator."""
    if name in _open:
        return _open[name]
    name = canonical(name) if name else chosen() or _current()
    with _lock:
        if name not in _open:
            kind, _, which = name.partition(":")
            _open[name] = _back_end(kind).open_device(which)
        return _open[name]


def present() -> Iterator[Device]:
    for kind in HARDWARE:
        with suppress(DeviceError):
            yield from [get(f"{kind}:{index}") for index in range(_back_end(kind).count())]


def absence(kind: str) -> str | None:
    """Why there is no device of a kind."""
    try:
        _back_end(kind).count()
    except DeviceError as error:
        return str(error)
    return None


def _current() -> str:
    reasons = []
    for kind in HARDWARE:
        if any(name.startswith(kind) for name in _open):
            return f"{kind}:{_back_end(kind).current()}"
    for kind in HARDWARE:
        if not (reason := absence(kind)):
            return f"{kind}:{_back_end(kind).current()}"
        reasons.append(reason)
    raise DeviceError(f"no GPU was found: {'; '.join(reasons)}. HIPKILN_DEVICE=emulated:<arch> asks for the emulator")


def _back_end(kind: str) -> Any:
    try:
        return import_module(f"hipkiln.devices.{kind}")
    except ImportError as error:
        package = {"hip": "hip-python", "cuda": "cuda-bindings"}.get(kind, error.name)
        raise DeviceError(f"{kind} needs the {package} package ({error})") from None
