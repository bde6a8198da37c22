"""A route on a device: its objects verified and loaded, ready to be bound to addresses and scalars."""

import math
import struct
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hipkiln import files
from hipkiln.devices.base import Device, Shape
from hipkiln.errors import KilnError
from hipkiln.runtime.dtypes import DTYPES, numpy_dtype
from hipkiln.runtime.routes import Launch, Route
from hipkiln.runtime.signature import Signature, layout
from hipkiln.runtime.views import span

_FLOATS = {2: "<e", 4: "<f", 8: "<d"}


class BadObject(KilnError):
    """An object is missing, or is not the one that the hash manifest lists."""


class Loaded:
    """`rows` are the hash manifest's, by file."""

    def __init__(self, route: Route, signature: Signature, device: Device, folder: Path, rows: Mapping[str, Any]):
        self._route = route
        self._signature = signature
        self._device = device
        self._name = f"{signature.kernel}:{route.variant}"
        self._steps = []
        self._constants = {}
        for launch in route.launches:
            if launch.grid is None or launch.block is None:
                raise TypeError(f"{self._name} cannot be launched: give it 'grid' and 'block' in the manifest")
            if launch.file not in rows:
                raise BadObject(f"{folder / launch.file} is not built: run `doit compile:{folder.name}`")
            row = rows[launch.file]
            self._steps.append((launch, row["resources"], device.load(_verified(folder, row), row["symbol"])))
        for name in route.constants:
            data = np.frombuffer(_verified(folder, row["constants"][name]), np.uint8)
            self._constants[name] = device.allocate(len(data), name)
            device.upload(self._constants[name], data)

    def scratch_bytes(self, scalars: Mapping[str, Any]) -> dict[str, int]:
        return {
            name: math.prod(buffer.shape(scalars)) * DTYPES[buffer.dtype].size if buffer.shape else 0
            for name, buffer in self._route.scratch.items()
        }

    def bind(self, scalars: Mapping[str, Any], stream: int) -> Callable[[], None]:
        """`scalars` has each array's address too. Scratch that it lacks is borrowed for each run."""
        device, sizes = self._device, self.scratch_bytes(scalars)
        if missing := [name for name in sizes if name not in scalars]:

            def borrowing() -> None:
                borrowed: dict[str, int] = {}
                try:
                    for name in missing:
                        borrowed[name] = device.borrow(sizes[name], name, stream)
                    self.bind({**scalars, **borrowed}, stream)()
                finally:
                    for address in borrowed.values():
                        device.give_back(address, stream)

            return borrowing
        scalars = {**scalars, **self._constants}
        zeroed = [extent for name in self._route.zero for extent in self._extents(name, scalars, sizes)]
        launches = [launch for step in self._steps if (launch := self._launcher(*step, scalars, stream))]
        if len(launches) == 1 and not zeroed:
            return launches[0]

        def run() -> None:
            for address, size in zeroed:
                device.zero(address, size, stream)
            for launch in launches:
                launch()

        return run

    def _extents(self, name: str, scalars: Mapping[str, Any], scratch: Mapping[str, int]) -> list[tuple[int, int]]:
        """The bytes of a buffer, without the padding between its rows."""
        if name in scratch:
            return [(scalars[name], scratch[name])] if scratch[name] else []
        argument = self._signature.arguments[name]
        (shape, strides), size = layout(argument, scalars), DTYPES[argument.dtype].size
        if not scalars[name] or 0 in shape:
            return []
        if span(shape, strides) == math.prod(shape):
            return [(scalars[name], math.prod(shape) * size)]
        return [(scalars[name] + row * strides[-2] * size, shape[-1] * size) for row in range(math.prod(shape[:-1]))]

    def _launcher(
        self, launch: Launch, resources: Mapping[str, Any], kernel: Any, scalars: Mapping[str, Any], stream: int
    ) -> Callable[[], None] | None:
        assert launch.grid
        assert launch.block
        grid, block = ((*map(int, formula(scalars)), 1, 1)[:3] for formula in (launch.grid, launch.block))
        lds = int(launch.lds(scalars)) if launch.lds else 0
        if 0 in grid:
            return None
        if not all(0 < size <= most for size, most in zip(grid, self._device.max_grid, strict=True)):
            raise ValueError(f"{self._name}: the grid {grid} is beyond the limit of {self._device.max_grid}")
        if min(block) < 1 or math.prod(block) > resources["max_block"]:
            raise ValueError(f"{self._name}: the block {block} must have from 1 to {resources['max_block']} threads")
        if lds < 0 or lds + resources["lds_bytes"] > self._device.lds_bytes:
            raise ValueError(
                f"{self._name}: {resources['lds_bytes']} bytes of static LDS and {lds} of dynamic are beyond "
                f"the {self._device.lds_bytes} of {self._device.target}"
            )
        places = resources["args"]
        shape = Shape(grid, block, lds)  # type: ignore[arg-type]
        return self._device.launcher(kernel, shape, self._pack(launch, places, scalars), [p[1] for p in places], stream)

    def _pack(self, launch: Launch, places: Sequence[Any], scalars: Mapping[str, Any]) -> bytes:
        exotic = {  # `struct` has no code for these, so they go as their bits
            name: int.from_bytes(np.array(scalars[name], numpy_dtype(argument.dtype)).tobytes(), "little")
            for name, argument in self._signature.arguments.items()
            if argument.shape is None and argument.dtype.startswith(("bf", "f8"))
        }
        scalars = {**scalars, **exotic}
        values = launch.passed(scalars) if launch.passed else [scalars[name] for name in self._signature.arguments]
        if len(values) != len(places):
            raise BadObject(f"{launch.file} takes other arguments than the dispatch module passes: run `doit`")
        data = bytearray(places[-1][1] + places[-1][2] if places else 0)
        for value, (_, offset, size) in zip(values, places, strict=True):
            try:
                if isinstance(value, float):
                    struct.pack_into(_FLOATS[size], data, offset, value)
                else:
                    data[offset : offset + size] = value.to_bytes(size, "little", signed=value < 0)
            except (OverflowError, KeyError):
                raise ValueError(f"{self._name}: {value} does not fit in an argument of {size} bytes") from None
        return bytes(data)


def _verified(folder: Path, row: Mapping[str, Any]) -> bytes:
    data = files.read(path := folder / row["file"])
    if data is None or files.sha256(data) != row["sha256"]:
        state = "is missing" if data is None else "does not have the hash that the manifest lists"
        raise BadObject(f"{path} {state}: run `doit compile:{folder.name}`")
    return data
