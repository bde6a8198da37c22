"""Match what a launch passes with the compiler's description of the kernel, and find where each value goes.

The manifest gives no offsets. It lists the fields in order, and each takes the place of the compiler's field. So
padding, `alignas`, base classes and empty functors need no words there, and may differ from one arch to the next.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from hipkiln.build.records import LaunchTypes
from hipkiln.build.verify import PassedValue, describe_slot, list_passed_values
from hipkiln.codeobject import KernelArg, KernelInfo
from hipkiln.codeobject.artifact import Layout, Variable, VariableField
from hipkiln.codeobject.cpp_types import CppType, CppVariable, Field, list_element_types, list_fields, match_variables
from hipkiln.core.dtypes import DTYPES, VECTOR_FIELDS
from hipkiln.errors import KilnError, suggest
from hipkiln.plan.model import PlannedLaunch
from hipkiln.plan.units import BuildUnit
from hipkiln.spec.format_args import format_types
from hipkiln.spec.model import Arg
from hipkiln.spec.structs import MAX_ARGUMENTS

_MOST_MISMATCHES = 4  # in a message


class _Target(NamedTuple):
    """A scalar or a pointer that the kernel takes: a parameter, or a field of a parameter or of a variable."""

    owner: str  # the parameter's or the variable's name
    field: Field  # whose offset is from the start of all arguments, or of the variable
    title: str  # for messages


def lay_out(unit: BuildUnit, launch: PlannedLaunch, info: KernelInfo, types: LaunchTypes) -> Layout:
    """Return where a launch's values go. Raises KilnError, with the right declaration, if they do not suit the code."""
    args = unit.kernel.args or ()
    passed = list(list_passed_values(unit, launch))
    in_order = [arg.name for arg in args if not arg.variable]
    is_implied = len(in_order) < len(args) and in_order == [value.text for value in passed]  # to leave out variables
    key = "args" if launch.passed is None or is_implied else "pass"
    parameters = _list_parameter_targets(info, types, args)
    problems = list(_compare(parameters, passed, key, args))
    targets = [target for parameter in parameters for target in parameter]
    if len(targets) != len(passed):
        unit_name = "arguments and fields" if any(target.field.path for target in targets) else "arguments"
        names = ", ".join(value.text for value in passed)
        count = f"{info.symbol} takes {len(targets)} {unit_name}, but '{key}' has {len(passed)} ({names})"
        problems = [count, *problems[:1]]  # after the first difference, all are out of step
    _raise_any(problems, "args", targets)
    slots = [KernelArg(_get_kind(each.field.type), each.field.offset, each.field.type.size) for each in targets]
    declared = dict.fromkeys(arg.variable for arg in args if arg.variable)
    found = [(name, variable) for name in declared if (variable := _find_variable(name, types.variables))]
    return Layout(slots, [_lay_out_variable(variable, _select(args, name), types) for name, variable in found])


def check_variables_are_used(unit: BuildUnit, layouts: Sequence[Layout | None], known: Sequence[CppVariable]) -> None:
    """Raise KilnError if a variable's value reaches no launch of the unit, as a variable or through `pass`."""
    used = {name for launch in unit.candidate.launches for item in launch.passed or () for name in item.names}
    for variable in (variable for layout in layouts if layout for variable in layout.variables):
        used |= {variable.array or "", *(field.name for field in variable.fields)}
    for arg in unit.kernel.args or ():
        if arg.variable and used.isdisjoint(each.name for each in _select(unit.kernel.args or (), arg.variable)):
            advice = suggest(arg.variable, [variable.name for variable in known])
            raise KilnError(f"it has no __constant__ or __device__ variable '{arg.variable}'{advice}")


def _list_parameter_targets(info: KernelInfo, types: LaunchTypes, args: Sequence[Arg]) -> list[list[_Target]]:
    """Return the scalars and pointers in each parameter. An empty struct has none."""
    slots = [arg for arg in info.args if not arg.is_hidden]
    parameters = types.kernel.parameters
    if [slot.size for slot in slots] != [parameter.type.size for parameter in parameters]:
        raise KilnError(
            f"the compiler's description of {info.symbol} does not fit its object, so fields cannot be placed"
        )
    wanted = {arg.path[1:] for arg in args}
    targets = []
    for number, (slot, parameter) in enumerate(zip(slots, parameters, strict=True), start=1):
        owner = parameter.name or f"arg{number}"
        fields = list_fields(parameter.type, wanted, offset=slot.offset)
        whole = f"argument {number} of {info.symbol}"
        targets.append([_make_target(owner, field, whole, slot.offset) for field in fields])
    return targets


def _make_target(owner: str, field: Field, whole: str, start: int) -> _Target:
    """Return a field's target. `whole` describes the value that it is in, which lies at `start`."""
    steps = "".join(f"[{part}]" if part.isdecimal() else f".{part}" for part in field.path)
    title = f"{owner}{steps}, at byte {field.offset - start} of {whole}," if steps else whole
    if field.type.kind == "opaque":
        raise KilnError(f"{title} is a bit-field or has a type that a manifest lacks: make it a plain number")
    return _Target(owner, field, title)


def _compare(
    parameters: Sequence[Sequence[_Target]], passed: Sequence[PassedValue], key: str, args: Sequence[Arg]
) -> Iterator[str]:
    """Yield each difference between the fields of some parameters and the values that the manifest's `key` gives."""
    remaining = iter(passed)
    for targets in parameters:
        values = list(islice(remaining, len(targets)))
        name_start = _find_name_start(targets, values, key, args)
        for target, value in zip(targets, values, strict=False):
            path = value.arg.path if value.arg else ()
            if name_start is not None and not _is_same_path(path[name_start:], target.field.path):
                yield f"{target.title} is where '{key}' has '{'.'.join(path) or value.text}'"
            elif difference := _compare_types(target.field.type, value):
                yield f"{target.title} is {difference[0]}, but '{value.text}' in '{key}' is {difference[1]}"


def _find_name_start(
    targets: Sequence[_Target], values: Sequence[PassedValue], key: str, args: Sequence[Arg]
) -> int | None:
    """Return the part of the values' paths from which they must be the parameter's, or None if names do not matter.

    They matter for a struct that is passed whole. `pass` may also fill one from other values, field by field.
    """
    paths = [value.arg.path if value.arg else () for value in values]
    if len(targets) == 1 and not any(paths):  # one number may stand for a struct that only wraps it
        return None
    if key != "pass":
        return 1
    if not paths or not targets[0].field.path:
        return None
    for length in range(1, len(paths[0])):
        if paths == [arg.path for arg in args if arg.path[:length] == paths[0][:length]]:
            return length
    return None


def _is_same_path(declared: tuple[str, ...], actual: tuple[str, ...]) -> bool:
    """Compare two paths, in which a vector's x is also its element 0."""
    indices = {letter: str(index) for index, letter in enumerate(VECTOR_FIELDS)}
    return [indices.get(part, part) for part in declared] == [indices.get(part, part) for part in actual]


def _compare_types(actual: CppType, value: PassedValue) -> tuple[str, str] | None:
    """Return the compiler's type and the manifest's in words, or None if the value suits the type."""
    slot = KernelArg(_get_kind(actual), 0, actual.size)
    if not value.fits(slot):
        return describe_slot(slot.kind, slot.size), describe_slot(value.kind, value.size)
    arg = value.arg
    if actual.kind == "pointer":
        if arg and arg.direction != "in" and actual.is_read_only and arg.dtype != "ptr":
            return "a pointer to const", f"'{arg.direction}'"
        if arg and arg.path and actual.dtype and arg.dtype != actual.dtype and _is_float(arg.dtype, actual.dtype):
            return f"a pointer to {actual.dtype}", f"an array of {arg.dtype}"
        return None
    if arg and (arg.path or arg.variable):
        return None if _is_same_dtype(arg.dtype, actual) else (actual.dtype, arg.dtype)
    is_bits = arg and DTYPES[arg.dtype].size < 4  # narrow floats are often declared as integers in C++
    if value.is_float != _is_float(actual.dtype) and value.text != "0" and not is_bits:
        return actual.dtype, "a float" if value.is_float else "an integer"
    return None


def _is_same_dtype(declared: str, actual: CppType) -> bool:
    return declared == actual.dtype or (actual.has_any_sign and declared == f"u{8 * actual.size}")


def _is_float(*dtypes: str) -> bool:
    return all(DTYPES[dtype].kind == "float" for dtype in dtypes)


def _get_kind(actual: CppType) -> str:
    return "pointer" if actual.kind == "pointer" else "value"


def _raise_any(problems: Sequence[str], section: str, targets: Sequence[_Target]) -> None:
    """Raise KilnError if there are problems, with the declaration that the compiler's types would have."""
    if not problems:
        return
    lines = format_types(((target.owner, *target.field.path), _spell_type(target.field.type)) for target in targets)
    declaration = "".join(f"\n    {line}" for line in lines)
    shown = "; ".join(problems[:_MOST_MISMATCHES])
    raise KilnError(f"{shown}: correct one of them. The compiler describes it as:\n  {section}:{declaration}")


def _spell_type(actual: CppType) -> str:
    if actual.kind != "pointer":
        return actual.dtype
    if not actual.dtype:
        return "ptr"
    return f"{actual.dtype}[...]" if actual.is_read_only else f"inout {actual.dtype}[...]"


def _select(args: Sequence[Arg], variable: str) -> list[Arg]:
    return [arg for arg in args if arg.variable == variable]


def _find_variable(name: str, variables: Sequence[CppVariable]) -> CppVariable | None:
    """Return the variable that has this name, which may leave out its outer namespaces if that is not ambiguous."""
    matches = match_variables(name, variables)
    if len(matches) > 1:
        raise KilnError(f"the variable '{name}' could be {' or '.join(each.name for each in matches)}: spell out one")
    return matches[0] if matches else None


def _lay_out_variable(variable: CppVariable, args: Sequence[Arg], types: LaunchTypes) -> Variable:
    """Return how a call sets a variable from the arguments that declare it: from an array, or field by field."""
    whole = f"the variable {variable.name}"
    if variable.is_const or variable.symbol not in types.exported:
        word = "const" if variable.is_const else "static"
        raise KilnError(
            f"{whole} is {word}, so the compiler may fold it into the code, and no call can set it: remove '{word}'"
        )
    first = args[0]
    if first.shape is not None and not first.path and variable.type.kind != "pointer":
        _check_contents(variable, first, whole)
        return Variable(variable.symbol, variable.type.size, array=first.name)
    fields = islice(list_fields(variable.type, {arg.path[1:] for arg in args}), MAX_ARGUMENTS + 1)
    targets = [_make_target(variable.name, field, whole, 0) for field in fields]
    problems = list(_compare([targets], [PassedValue.from_arg(arg) for arg in args], "variables", args))
    if len(targets) != len(args):
        problems = [f"{whole} has {len(targets)} fields, but 'variables' gives it {len(args)}", *problems[:1]]
    _raise_any(problems, "variables", targets)
    placed = [
        VariableField(arg.name, each.field.offset, each.field.type.size)
        for arg, each in zip(args, targets, strict=True)
    ]
    return Variable(variable.symbol, variable.type.size, fields=placed)


def _check_contents(variable: CppVariable, array: Arg, whole: str) -> None:
    """Raise KilnError unless the array can be copied into the variable, and out of it if it is an output."""
    if array.optional or array.stride or array.dtype == "ptr":
        raise KilnError(
            f"{array.name} is copied into {whole}, so it cannot be optional, strided or a table of pointers"
        )
    if array.direction != "in" and variable.is_constant_memory:
        raise KilnError(f"{whole} is __constant__, so no kernel writes it: remove '{array.direction}'")
    elements = list(list_element_types(variable.type))
    are_bytes = array.dtype == "u8" and len({element.dtype for element in elements}) > 1
    if not are_bytes and not all(
        element.kind == "scalar" and _is_same_dtype(array.dtype, element) for element in elements
    ):
        dtypes = sorted({element.dtype if element.kind == "scalar" else "pointers" for element in elements})
        advice = f"write {dtypes[0]}" if len(dtypes) == 1 else "list its fields, or give its bytes as u8"
        raise KilnError(
            f"{whole} holds {' and '.join(dtypes)}, but {array.name} is an array of {array.dtype}: {advice}"
        )
    capacity, count = variable.type.size // DTYPES[array.dtype].size, 1
    for size in array.shape or ():
        if size.constant is None:  # then each call is held to the variable's size
            return
        count *= size.constant
    if count != capacity:
        raise KilnError(
            f"{whole} has {capacity} elements of {array.dtype}, but {array.name} has {count}: correct one of them"
        )
