"""Generate the function that checks one kernel's calls on one device, and chooses their routes.

It is straight-line code with the tests of `Signature` and `Router`, written out for the kernel's arguments and the
libraries of its arrays. It gives no messages: a call that fails a test, or is of a rare kind such as an empty one,
goes to the interpreter in launcher.py. So this code must never accept a call that the interpreter would refuse.

As in the manifest, an array's name stands for its address. The array itself is `_x_array`.
"""

import operator
from collections.abc import Callable, Iterator, Mapping, MutableSet
from typing import Any, NamedTuple

from hipkiln import devices
from hipkiln.core.dtypes import DTYPES
from hipkiln.devices.base import Device
from hipkiln.runtime import arrays, readers
from hipkiln.runtime.array_code import ArrayCode, write_overlap_test
from hipkiln.runtime.calls import CallOptions
from hipkiln.runtime.route_code import write_choice
from hipkiln.runtime.router import Router
from hipkiln.runtime.routes import Route
from hipkiln.runtime.signature import Signature, compute_range
from hipkiln.runtime.source import LARGEST_SIZE, FunctionSource


class Accepted(NamedTuple):
    """What the interpreter has found good on one device. Generated code reads it, and declines all else."""

    device: Device
    device_options: MutableSet[str | None]  # the values of `device=` that have meant this device
    classes: Mapping[str | None, MutableSet[type]]  # of arrays, by library
    named_routes: dict[str, Route]  # by the value of `variant=`
    launches: dict[str, Callable[..., bool]]  # the generated function of each route that is loaded, by candidate


def generate_check(
    router: Router,
    signature: Signature,
    libraries: tuple[str | None, ...],
    accepted: Accepted,
    on_decline: Callable[..., None],
) -> Callable[..., None]:
    """Return a function of a call's arrays, scalars and options, which launches it or passes them to `on_decline`.

    `libraries` has the library of each array argument.
    """
    return _CheckWriter(router, signature, libraries, accepted).write(on_decline)


class _CheckWriter:
    def __init__(
        self, router: Router, signature: Signature, libraries: tuple[str | None, ...], accepted: Accepted
    ) -> None:
        self._router = router
        self._signature = signature
        self._accepted = accepted
        self._device = accepted.device
        array_names = [f"_{argument.name}_array" for argument in signature.arrays]
        self._parameters = [*array_names, *signature.scalars, *CallOptions._fields]
        docstring = f"Check a call on {self._device.name}, choose its route, and launch it."
        self._source = FunctionSource(signature.kernel, self._parameters, docstring)
        self._arrays = [
            ArrayCode(self._source, signature, argument, library)
            for argument, library in zip(signature.arrays, libraries, strict=True)
        ]
        required = [argument for argument in signature.arrays if not argument.optional]
        sizes = {size for argument in required for size in argument.shape or ()}
        self._sizes = {name for name in signature.scalars if name in sizes and signature.are_integers([name])}

    def write(self, on_decline: Callable[..., None]) -> Callable[..., None]:
        source, signature = self._source, self._signature
        source.provide("cu_count", self._device.cu_count)
        source.provide("_launches", self._accepted.launches)
        source.provide("_interpret", on_decline)
        with source.block("try"):
            self._write_device_and_stream()
            for array in self._arrays:
                source.add()
                array.write_read(self._device.name, self._accepted.classes[array.library])
            source.add()
            for name in signature.scalars:
                self._write_scalar(name)
            source.add()
            route_names = write_choice(source, self._router, signature, self._device, self._accepted.named_routes)
            source.add("_launch = _launches[_candidate]")
            self._write_route_values(route_names)
            for index, array in enumerate(self._arrays):
                source.add()
                array.write_layout_tests(self._sizes, self._arrays[:index])
            source.add()
            for index, later in enumerate(self._arrays):
                for earlier in self._arrays[:index]:
                    write_overlap_test(source, earlier, later)
        with source.block("except _Exception"):
            source.add("pass")
        values = ["_stream", "scratch", *signature.names]
        with source.block("else"), source.block(f"if _launch({', '.join(values)})"):
            source.add("return")
        source.add(f"_interpret({', '.join(self._parameters)})")
        return source.compile(f"{signature.kernel} on {self._device.name}")

    def _write_device_and_stream(self) -> None:
        source = self._source
        get_device, device = source.provide("_get_device", devices.get), source.provide("_device", self._device)
        if all(array.argument.optional for array in self._arrays):  # so no array need say where the call is to run
            source.decline_if(f"{get_device}(device) is not {device}")
        else:
            source.decline_if(f"device not in {source.provide('_device_options', self._accepted.device_options)}")
            if not any(array.library for array in self._arrays):  # `devices.register` may have replaced it
                source.decline_if(f"{get_device}({self._device.name!r}) is not {device}")
        with source.block("if stream is not None"):
            source.add(f"_stream = {source.provide('_to_handle', arrays.to_stream_handle)}(stream)")
        for array in self._arrays:
            if array.library is None:
                continue
            reader = readers.make_stream_reader(array.library, readers.get_device(array.library, self._device.name))
            for name, value in reader.objects.items():
                source.provide(name, value)
            with source.block(f"elif {array.given} is not None" if array.argument.optional else "else"):
                for line in reader.lines:
                    source.add(line)
            if not array.argument.optional:
                return
        with source.block("else"):
            source.add("_stream = 0")

    def _write_scalar(self, name: str) -> None:
        """Infer a scalar that is not given, or convert it to Python's own type. Test that its dtype can hold it."""
        source, dtype = self._source, self._signature.get_scalar(name).dtype
        is_float = DTYPES[dtype].kind == "float"
        keyword = "if"
        for conditions, value in self._list_inferences(name):
            with source.block(f"{keyword} {' and '.join([f'{name} is None', *conditions])}"):
                source.add(f"{name} = _float({value})" if is_float else f"{name} = {value}")
            keyword = "elif"
            if not conditions:
                break
        with source.block(f"{keyword} _type({name}) is not {'_float' if is_float else '_int'}"):
            if is_float or dtype in ("bool", "ptr"):
                source.add(f'{name} = {source.provide("_convert", self._signature.convert_scalar)}("{name}", {name})')
            else:
                source.add(f"{name} = {source.provide('_index', operator.index)}({name})")
        if is_float:
            return
        lowest, highest = compute_range(dtype)
        if name in self._sizes:
            lowest, highest = 1, min(highest, LARGEST_SIZE)
        source.decline_if(f"not {lowest} <= {name} <= {highest}")

    def _list_inferences(self, scalar: str) -> Iterator[tuple[list[str], str]]:
        """Yield the conditions and the value of each way to infer a scalar, in the order of `Signature.infer`."""
        for array in self._arrays:
            for declared, actual in zip(array.argument.shape or (), array.sizes, strict=True):
                if declared == scalar:
                    yield array.presence, actual
        strided = [array for array in self._arrays if array.argument.stride == scalar]
        for array in strided:
            yield [*array.presence, f"{array.sizes[-2]} > 1"], f"_int({array.row_stride})"
        for array in strided:
            yield array.presence, array.sizes[-1]

    def _write_route_values(self, routes: Mapping[str, Route]) -> None:
        """Look up the facts, defines and params that the arrays' shapes use, which differ from route to route."""
        known = {*self._signature.names, "cu_count"}
        values: dict[str, Mapping[str, Any]] = {name: route.values for name, route in routes.items()}
        for name in sorted({name for array in self._arrays for name in array.layout_names} - known):
            self._source.add(f'{name} = {self._source.provide("_values", values)}[_candidate]["{name}"]')
