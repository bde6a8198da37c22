"""Infer a kernel's arguments and variables from the compiler's description, which sees through typedefs and macros."""

import keyword
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from hipkiln.build.records import LaunchTypes
from hipkiln.codeobject import KernelInfo
from hipkiln.codeobject.cpp_types import CppType, CppVariable, Field, list_element_types, list_fields, match_variables
from hipkiln.core.dtypes import DTYPES
from hipkiln.errors import KilnError
from hipkiln.spec import signature, structs
from hipkiln.spec.format_args import format_types


class InferredArg(NamedTuple):
    """An argument as `Arg` has it: a parameter, a field of one, or a variable or its field."""

    name: str
    dtype: str | None  # None for what a manifest cannot give, such as a bit-field
    is_pointer: bool = False
    is_written: bool = False
    is_pointer_table: bool = False  # whether it is a pointer to pointers
    offset: int = 0  # in the block of arguments, or in its variable
    path: tuple[str, ...] = ()
    variable: str | None = None
    symbol: str | None = None  # of that variable
    length: int | None = None  # the elements of a variable that is copied from an array


def list_sizes(info: KernelInfo) -> tuple[int, ...]:
    """Return the bytes of each argument that the source declares, without the compiler's hidden ones."""
    return tuple(arg.size for arg in info.args if not arg.is_hidden)


def infer(info: KernelInfo, types: LaunchTypes, reserved: Collection[str]) -> tuple[InferredArg, ...] | None:
    """Return a kernel's arguments, and then the variables that it uses and that its source gives no values.

    No argument gets one of the `reserved` names. Returns None if the description does not fit the object.
    """
    parameters = types.kernel.parameters
    if list_sizes(info) != tuple(parameter.type.size for parameter in parameters):
        return None
    taken = set(reserved)
    variable_args: list[InferredArg] = []
    for declared in map(_infer_variable, _list_unset_variables(types)):
        names = {name for arg in declared for name in (arg.name, *arg.path[:1])}
        if taken.isdisjoint(names):  # a variable cannot be renamed
            variable_args += declared
            taken |= names
    args: list[InferredArg] = []
    for number, (parameter, slot) in enumerate(zip(parameters, info.args, strict=False), start=1):
        fields = list(islice(list_fields(parameter.type, offset=slot.offset), structs.MAX_ARGUMENTS + 1))
        name = choose_name(parameter.name or f"arg{number}", taken)
        while any(structs.name_field((name, *field.path)) in taken for field in fields):
            taken.add(name)
            name = choose_name(name, taken)
        if len(args) + len(fields) > structs.MAX_ARGUMENTS:
            args.append(InferredArg(name, None))
        else:
            args += [_infer_field(name, field) for field in fields]
        taken |= {name, *(arg.name for arg in args)}
    return (*args, *variable_args)


def format_args(args: Sequence[InferredArg], types: Mapping[str, str], comment: str = "") -> Iterator[str]:
    """Yield a kernel's `args` and `variables`. An array that `types` lacks gets a size that a person must replace."""
    names = {name for arg in args for name in (arg.name, *arg.path[:1])}
    sections: dict[str, list[tuple[tuple[str, ...], str]]] = {"args": [], "variables": []}
    for arg in args:
        size_name = choose_name(f"{arg.name.rstrip('_')}_size", names)
        names.add(size_name)
        has_shape = arg.is_pointer_table or (arg.is_pointer and arg.dtype != "ptr")
        direction = "inout " if arg.is_written else ""
        shape = f"[{arg.length or size_name}]" if has_shape else ""
        name, *fields = arg.path or [arg.name]
        text = types.get(arg.name, f"{direction}{arg.dtype}{shape}")
        sections["variables" if arg.variable else "args"].append(((arg.variable or name, *fields), text))
    yield f"args:{'' if sections['args'] else ' {}'}{f'  # {comment}' if comment else ''}"
    yield from (f"  {line}" for line in format_types(sections["args"]))
    if sections["variables"]:
        yield "variables:"
        yield from (f"  {line}" for line in format_types(sections["variables"]))


def choose_name(wanted: str, taken: Collection[str]) -> str:
    """Return the name nearest to `wanted` that a manifest allows and that is not taken."""
    stem = re.sub(r"[^A-Za-z0-9_]+", "_", wanted).strip("_")
    if not stem or stem[0].isdigit():
        stem = "k" + stem
    stem = stem[:80]
    if keyword.iskeyword(stem) or stem in signature.RESERVED:
        stem += "_"
    name, number = stem, 1
    while name in taken:
        number += 1
        name = f"{stem}_{number}"
    return name


def _infer_field(owner: str, field: Field) -> InferredArg:
    """Return the argument for a scalar or a pointer. A pointer to a type that manifests lack is a plain `ptr`."""
    path, cpp_type = (owner, *field.path), field.type
    arg = InferredArg(
        structs.name_field(path), cpp_type.dtype or None, offset=field.offset, path=path if field.path else ()
    )
    if cpp_type.kind != "pointer":
        return arg
    if cpp_type.dtype in ("", "ptr"):
        return arg._replace(dtype="ptr", is_pointer=True, is_pointer_table=cpp_type.dtype == "ptr")
    return arg._replace(is_pointer=True, is_written=not cpp_type.is_read_only)


def _list_unset_variables(types: LaunchTypes) -> Iterator[CppVariable]:
    """Yield the variables that the kernel uses, that start as zeros, and that a call can set."""
    for variable in types.variables:
        can_be_set = variable.symbol in types.exported and not variable.is_const
        if can_be_set and variable.symbol in types.kernel.unset_variables:
            name = variable.name.rpartition(">::")[2]  # a manifest cannot spell a class template's instance
            if match_variables(name, types.variables) == [variable]:
                yield replace(variable, name=name)


def _infer_variable(variable: CppVariable) -> list[InferredArg]:
    """Return the arguments that declare a variable, or none if a manifest cannot.

    Numbers that the kernel may write, and arrays of numbers, are copied from an array. The rest are set field by field.
    """
    try:
        name = structs.name_variable(variable.name)
    except KilnError:  # it is a template's instance, for one
        return []
    elements = list(list_element_types(variable.type))
    is_written = not variable.is_constant_memory
    if elements and all(map(_is_number, elements)) and (is_written or variable.type.kind == "array"):
        dtypes = {element.dtype for element in elements}
        dtype = dtypes.pop() if len(dtypes) == 1 else "u8"
        length = variable.type.size // DTYPES[dtype].size
        return [
            InferredArg(name, dtype, True, is_written, variable=variable.name, symbol=variable.symbol, length=length)
        ]
    fields = islice(list_fields(variable.type), structs.MAX_ARGUMENTS + 1)
    args = [_infer_field(name, field)._replace(variable=variable.name, symbol=variable.symbol) for field in fields]
    return args if len(args) <= structs.MAX_ARGUMENTS else []


def _is_number(cpp_type: CppType) -> bool:
    return cpp_type.kind == "scalar"
