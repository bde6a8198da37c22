"""Generate the function that launches one loaded route: it sizes each launch, packs its arguments, and starts it.

It does what `LoadedRoute.binder` does, in straight-line code. It returns False, before it has started anything, for a
call that breaks a limit or is of a rare kind. The interpreter then launches that call or says what is wrong.
"""

import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from itertools import pairwise
from math import prod
from typing import Any

from hipkiln.core.dtypes import DTYPES
from hipkiln.devices.base import ArgumentBlock, Hardware
from hipkiln.runtime import scratch
from hipkiln.runtime.array_code import spell_size
from hipkiln.runtime.loaded import LoadedRoute, LoadedStep
from hipkiln.runtime.packing import encode_bits
from hipkiln.runtime.routes import Argument, Formula
from hipkiln.runtime.size_code import write_size
from hipkiln.runtime.source import (
    LARGEST_SIZE,
    FunctionSource,
    spell_condition,
    spell_scalars,
    spell_whole,
    split_expressions,
)

_SCRATCH_ALIGNMENT = 256  # as an allocation of its own would have
_Sizes = list[int | str]  # of a grid or a block: each is a number, or the name of a variable


class _ThreadBlock(threading.local):
    """A launch's argument block. Each thread has its own, since another may run while the driver reads it."""

    def __init__(self, make_block: Callable[[], ArgumentBlock]) -> None:
        self.block = tuple(make_block())


def generate_launch(loaded: LoadedRoute, sample: Mapping[str, Any]) -> Callable[..., bool]:
    """Return a function of the stream, the caller's scratch, and the values of `Signature.names`.

    `sample` has the scalars of a call that the route has taken. They decide whether a `pass` item is an int or a float.
    """
    return _LaunchWriter(loaded, sample).write()


class _LaunchWriter:
    def __init__(self, loaded: LoadedRoute, sample: Mapping[str, Any]) -> None:
        self._loaded = loaded
        self._route = loaded.route
        self._signature = loaded.signature
        self._device = loaded.device
        self._sample = {**dict.fromkeys(self._route.scratch, 0), **sample, **loaded.compute_fixed_values(sample)}
        parameters = ["_stream", "_supplied", *self._signature.names]
        docstring = f"Launch {loaded.name} on {self._device.name}."
        self._source = FunctionSource("launch", parameters, docstring)

    def write(self) -> Callable[..., bool]:
        source, device = self._source, self._device
        for name, value in {"cu_count": device.cu_count, **self._route.values, **self._loaded.constants}.items():
            source.provide(name, value)
        source.provide("_wrap_stream", device.wrap_stream)
        source.provide("_launch_kernel", device.launch_kernel)
        source.provide("_recover", device.recover_launch)
        with ExitStack() as stack:
            if self._route.scratch:
                source.add("_borrowed = []")
                stack.enter_context(source.block("try"))
            self._write_body()
        if self._route.scratch:
            with source.block("finally"), source.block("while _borrowed"):
                source.add(f"{source.provide('_give_back', device.free_async)}(_borrowed.pop(), _stream)")
        return source.compile(f"{self._loaded.name} on {device.name}")

    def _write_body(self) -> None:
        source = self._source
        with source.block("try"):
            source.add("_queue = _wrap_stream(_stream)")
            self._write_scratch()
            clears = [self._write_clear_size(name) for name in self._route.zero]
            for argument in self._loaded.narrow_floats:
                encode = source.provide("_encode_bits", encode_bits)
                source.add(f'{argument.name} = {encode}({argument.name}, "{argument.dtype}")')
            launches = [self._write_step(number, step) for number, step in enumerate(self._loaded.steps, 1)]
        with source.block("except _Exception"):
            source.add("return False")
        for head, byte_range in clears:
            with source.block(head):
                source.add(f"{source.provide('_zero', self._device.zero)}({byte_range}, _stream)")
        for number, arguments in enumerate(launches, 1):
            with self._unless_skipped(number), self._with_variables(number):
                source.add(f"(_status,) = _launch_kernel({arguments})")
                with source.block("if _status"):
                    source.add(f"_recover(_status, {arguments})")
        source.add("return True")

    def _write_scratch(self) -> None:
        """Take each scratch buffer from the caller, or else borrow it from the device."""
        source, device = self._source, self._device
        if not self._route.scratch:
            source.decline_if("_supplied")
            return
        for name, buffer in self._route.scratch.items():
            assert buffer.shape
            if buffer.shape.text:
                is_whole = self._signature.are_integers(buffer.shape.names)
                elements = " * ".join(spell_whole(size, is_whole) for size in split_expressions(buffer.shape.text))
            else:
                elements = f"{source.provide('_prod', prod)}({self._spell_call(f'_{name}_shape', buffer.shape)})"
            source.add(f"_{name}_bytes = {elements} * {DTYPES[buffer.dtype].size}")
            source.decline_if(f"_{name}_bytes < 0")
        borrow = source.provide("_borrow", device.malloc_async)
        if not isinstance(device, Hardware):  # the emulator checks each buffer's own bounds
            self._write_separate_scratch(borrow)
            return
        with source.block("if _supplied"):
            self._write_separate_scratch(borrow)
        with source.block("else"):  # one piece of memory serves them all
            names = list(self._route.scratch)
            spans = [f"(_{name}_bytes + {_SCRATCH_ALIGNMENT - 1} & -{_SCRATCH_ALIGNMENT})" for name in names[:-1]]
            total = " + ".join([*spans, f"_{names[-1]}_bytes"])
            source.add(f'{names[0]} = {borrow}({total}, "{names[0]}", _stream)')
            source.add(f"_borrowed.append({names[0]})")
            for (previous, name), span in zip(pairwise(names), spans, strict=True):
                source.add(f"{name} = {previous} + {span}")

    def _write_separate_scratch(self, borrow: str) -> None:
        source = self._source
        sizes = ", ".join(f'"{name}": _{name}_bytes' for name in self._route.scratch)
        find = partial(scratch.find_on_device, self._signature.kernel, self._device.name)
        source.add(f"_addresses = {source.provide('_find_supplied', find)}(_supplied or {{}}, {{{sizes}}}, _stream)")
        for name in self._route.scratch:
            with source.block(f'if "{name}" in _addresses'):
                source.add(f'{name} = _addresses["{name}"]')
            with source.block("else"):
                source.add(f'{name} = {borrow}(_{name}_bytes, "{name}", _stream)')
                source.add(f"_borrowed.append({name})")

    def _write_clear_size(self, name: str) -> tuple[str, str]:
        """Size a buffer that must start as zeros. Return the head of the block that clears it, and each range."""
        source, signature = self._source, self._signature
        argument = signature.arguments.get(name)
        if argument and argument.stride is not None:  # its rows may be padded
            list_ranges = source.provide("_list_byte_ranges", self._loaded.list_byte_ranges)
            source.add(f'_{name}_parts = {list_ranges}("{name}", {self._spell_all_scalars()}, {{}})')
            return f"for _, _offset, _length in _{name}_parts", f"{name} + _offset, _length"
        if argument:
            sizes = [spell_size(signature, size) for size in argument.shape or ()]
            source.add(f"_{name}_bytes = {' * '.join(sizes)} * {DTYPES[argument.dtype].size}")
        return f"if {name} and _{name}_bytes", f"{name}, _{name}_bytes"

    def _write_step(self, number: int, step: LoadedStep) -> str:
        """Size one launch, test its limits and pack its arguments. Return the source of the driver's arguments."""
        source, launch = self._source, step.launch
        assert launch.grid
        assert launch.block
        source.add()
        source.add(f"# {launch.symbol!a}")
        grid = self._write_sizes(f"_grid{number}", launch.grid)
        block = self._write_sizes(f"_block{number}", launch.block)
        lds = self._write_lds(f"_lds{number}", launch.lds, step.resources.get("dynamic_lds_bytes", 0))
        if len(self._loaded.steps) > 1:
            source.add(f"_has_blocks{number} = {' and '.join(str(size) for size in grid if size != 1) or 1}")
        with self._unless_skipped(number):
            source.decline_if(*self._list_limit_faults(step, grid, block, lds))
            self._write_packing(number, step)
            if step.variables:
                variables = source.provide(f"_variables{number}", step.variables)
                source.add(f"_transfers{number} = {variables}.list_transfers({self._spell_all_scalars()})")
        kernel = source.provide(f"_kernel{number}", step.kernel)
        return ", ".join(map(str, [kernel, *grid, *block, lds, "_queue", f"_parameters{number}", f"_extra{number}"]))

    def _unless_skipped(self, number: int) -> AbstractContextManager[None]:
        """Return the block for a step whose grid is not empty. A route's only step is declined if its grid is."""
        return self._source.block(f"if _has_blocks{number}") if len(self._loaded.steps) > 1 else nullcontext()

    def _with_variables(self, number: int) -> AbstractContextManager[None]:
        """Return the block in which a step's variables have the call's values, if it has any."""
        if not self._loaded.steps[number - 1].variables:
            return nullcontext()
        return self._source.block(f"with _variables{number}.hold(_transfers{number}, _stream)")

    def _spell_all_scalars(self) -> str:
        return spell_scalars([*self._signature.names, *self._route.values, "cu_count"])

    def _list_limit_faults(self, step: LoadedStep, grid: _Sizes, block: _Sizes, lds: int | str) -> list[str]:
        """Return the tests that a launch is beyond a limit, without those that its constant sizes rule out."""
        limits, max_block = self._device.grid_limits, step.resources["max_block"]
        faults = []
        for blocks, threads, most_blocks in zip(grid, block, limits.blocks, strict=True):
            faults += _spell_range_fault(threads, 1, max_block)
            if isinstance(threads, int):
                faults += _spell_range_fault(blocks, 1, min(most_blocks, limits.threads // max(threads, 1)))
                continue
            faults += _spell_range_fault(blocks, 1, most_blocks)
            if most_blocks * max_block > limits.threads:
                faults.append(f"{blocks} * {threads} > {limits.threads}")
        factors = [str(threads) for threads in block if threads != 1]
        if len(factors) > 1:
            faults.append(f"{' * '.join(factors)} > {max_block}")
        return faults + _spell_range_fault(lds, 0, self._device.lds_bytes - step.resources["lds_bytes"])

    def _write_sizes(self, prefix: str, formula: Formula) -> _Sizes:
        """Work out a grid or a block. Return all three of its sizes."""
        source = self._source
        sample = formula(self._sample)
        sizes: _Sizes = [f"{prefix}_{axis}" for axis in "xyz"[: len(sample)]]
        if not formula.names:
            sizes = [int(size) for size in sample]
        elif formula.text:
            for axis, text in enumerate(split_expressions(formula.text)):
                if text.isdecimal():
                    sizes[axis] = int(text)
                else:
                    write_size(source, str(sizes[axis]), text, self._signature.are_integers(formula.names))
        else:  # a module of format 1 has only the function
            source.add(f"({', '.join(map(str, sizes))},) = {self._spell_call(prefix, formula)}")
            for size in sizes:
                source.add(f"{size} = _int({size})")
        return [*sizes, 1, 1][:3]

    def _write_lds(self, name: str, declared: Formula | None, compilers_bytes: int) -> int | str:
        """Work out a launch's dynamic LDS. Return its bytes, or the variable that has them."""
        if declared is None or not declared.names:
            return compilers_bytes + (int(declared({})) if declared else 0)
        if declared.text:
            write_size(self._source, name, declared.text, self._signature.are_integers(declared.names))
        else:  # a module of format 1 has only the function
            self._source.add(f"{name} = _int({self._spell_call(f'{name}_formula', declared)})")
        if compilers_bytes:
            self._source.add(f"{name} += {compilers_bytes}")
        return name

    def _write_packing(self, number: int, step: LoadedStep) -> None:
        source, arguments = self._source, self._signature.arguments
        if step.launch.passed:
            if step.launch.passed.text:
                values = ", ".join(map(spell_condition, split_expressions(step.launch.passed.text)))
            else:
                values = f"*{self._spell_call(f'_passed{number}', step.launch.passed)}"
            samples = step.launch.passed(self._sample)
            unsigned_sizes = {DTYPES[each.dtype].size for each in arguments.values() if _is_unsigned_scalar(each)}
            may_be_negative = [slot.size not in unsigned_sizes for slot in step.passed_slots]
            for index, text in enumerate(split_expressions(step.launch.passed.text or "()")):
                if text in arguments:
                    may_be_negative[index] = _is_signed_scalar(arguments[text])
        else:
            values = ", ".join(arguments)
            samples = [self._sample[name] for name in arguments]
            may_be_negative = list(map(_is_signed_scalar, arguments.values()))
        layout = self._loaded.make_argument_struct(step, samples, may_be_negative)
        blocks = _ThreadBlock(partial(self._device.make_argument_block, step.offsets, layout.size))
        source.provide(f"_thread{number}", blocks)
        source.provide(f"_pack{number}", layout.pack_into)
        source.add(f"_memory{number}, _parameters{number}, _extra{number} = _thread{number}.block")
        source.add(f"_pack{number}(_memory{number}, 0, {values})")

    def _spell_call(self, name: str, formula: Formula) -> str:
        """Return a call of a formula's own function, which is provided under the name."""
        return f"{self._source.provide(name, formula.function)}({', '.join(formula.names)})"


def _spell_range_fault(value: int | str, lowest: int, highest: int) -> list[str]:
    """Return the test that a value is out of range, or no test for a constant that is in range."""
    if isinstance(value, int) and lowest <= value <= highest:
        return []
    return [f"not {lowest} <= {value} <= {min(highest, LARGEST_SIZE)}"]


def _is_signed_scalar(argument: Argument) -> bool:
    return argument.shape is None and DTYPES[argument.dtype].kind == "int"


def _is_unsigned_scalar(argument: Argument) -> bool:
    return argument.shape is None and DTYPES[argument.dtype].kind == "uint"
