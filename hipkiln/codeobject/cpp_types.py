"""The C++ types of a kernel's parameters and of an object's variables, as the compiler's debug information gives them.

An object's own metadata has only each parameter's offset and size. llvm_ir.py reads clang's description and dwarf.py
reads nvcc's. Both follow DWARF's model, so they give the same `DebugEntry`, which `TypeReader` turns into types.
"""

import math
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from hipkiln.core.dtypes import DTYPES, VECTORS

_QUALIFIERS = ("typedef", "const_type", "volatile_type", "restrict_type", "atomic_type")
_POINTERS = ("pointer_type", "reference_type", "rvalue_reference_type")
_NUMBER_PREFIXES = {"float": "f", "signed": "i", "signed_char": "i", "unsigned": "u", "unsigned_char": "u", "UTF": "u"}
# The types of HIP and CUDA that hold one number, but are classes or have no encoding of their own
_DTYPE_BY_NAME = {
    **dict.fromkeys(("__half", "__half_raw"), "f16"),
    **dict.fromkeys(("__bf16", "__hip_bfloat16", "hip_bfloat16", "__nv_bfloat16"), "bf16"),
    **{f"__{vendor}_fp8_{bits}": f"f8{bits}" for vendor in ("hip", "nv") for bits in ("e4m3", "e5m2")},
    **{f"__hip_fp8_{bits}_fnuz": f"f8{bits}fnuz" for bits in ("e4m3", "e5m2")},
}
_VECTOR_CLASS = re.compile(r"HIP_vector_type<.*|__half2|__(hip|nv)_bfloat162")
_NVCC_BASE_CLASS = "__b_"  # begins the name of the member that stands for a base class


class CppType(Struct, frozen=True, omit_defaults=True):
    """A type, without its typedefs. An `opaque` one is of a kind that a manifest cannot give a value."""

    kind: Literal["scalar", "pointer", "array", "struct", "union", "opaque"]
    size: int
    dtype: str = ""  # of a scalar or of what a pointer points to, if the manifest has that type
    has_any_sign: bool = False  # a plain char or an enum
    is_read_only: bool = False  # for a pointer, whether what it points to is const
    count: int = 0  # an array's elements, over all of its dimensions
    members: "tuple[Member, ...]" = ()  # an array has one, its first element


class Member(Struct, frozen=True, omit_defaults=True):
    """A field or a parameter. A base class and an anonymous struct or union have no name."""

    name: str
    type: CppType
    offset: int = 0


class CppVariable(Struct, frozen=True, omit_defaults=True):
    name: str  # as in C++, with its namespaces and classes
    symbol: str
    type: CppType
    is_const: bool = False
    is_constant_memory: bool = False  # whether it is `__constant__`


class KernelTypes(Struct, frozen=True, omit_defaults=True):
    symbol: str
    parameters: tuple[Member, ...]
    unset_variables: tuple[str, ...] = ()  # the symbols of those that it uses and that start as zeros, if that is known


class SourceTypes(Struct, frozen=True):
    kernels: dict[str, KernelTypes]  # by symbol
    variables: list[CppVariable]


class Field(NamedTuple):
    """A scalar or a pointer inside a value."""

    path: tuple[str, ...]  # of names and indices, which is empty for the value itself
    offset: int
    type: CppType


class DebugEntry(NamedTuple):
    """One entry of the debug information. It refers to others by number."""

    tag: str  # DWARF's, without DW_TAG_
    name: str = ""
    type: int | None = None
    size: int = 0  # bytes
    offset: int = 0
    encoding: str = ""  # DWARF's, without DW_ATE_
    length: int = 0  # of one of an array's dimensions
    is_bit_field: bool = False
    is_static: bool = False
    children: Sequence[int] = ()


class TypeReader:
    """Turns debug entries into types. `get_entry` finds an entry by its number."""

    def __init__(self, get_entry: Callable[[int], DebugEntry]) -> None:
        self._get_entry = get_entry
        self._types: dict[int | None, CppType] = {}

    def read(self, number: int | None) -> CppType:
        if number not in self._types:
            entry, _ = self._skip_qualifiers(number)
            self._types[number] = self._convert(entry)
        return self._types[number]

    def is_const(self, number: int | None) -> bool:
        """Return whether a type is const, or is an array of const elements."""
        entry, is_const = self._skip_qualifiers(number)
        return is_const or (entry.tag == "array_type" and self.is_const(entry.type))

    def _skip_qualifiers(self, number: int | None) -> tuple[DebugEntry, bool]:
        """Return the entry behind any typedefs and qualifiers, and whether one of those is const."""
        is_const = False
        while number is not None:
            entry = self._get_entry(number)
            if entry.tag not in _QUALIFIERS:
                return entry, is_const
            is_const |= entry.tag == "const_type"
            number = entry.type
        return DebugEntry("unspecified_type"), is_const

    def _convert(self, entry: DebugEntry) -> CppType:
        if entry.name in _DTYPE_BY_NAME:
            return CppType("scalar", entry.size, _DTYPE_BY_NAME[entry.name])
        match entry.tag:
            case "base_type":
                prefix = _NUMBER_PREFIXES.get(entry.encoding)
                dtype = "bool" if entry.encoding == "boolean" else f"{prefix}{8 * entry.size}"
                if dtype in DTYPES:
                    return CppType("scalar", entry.size, dtype, has_any_sign=entry.name == "char")
            case "enumeration_type" if f"i{8 * entry.size}" in DTYPES:
                return CppType("scalar", entry.size, f"i{8 * entry.size}", has_any_sign=True)
            case "array_type":
                element = self.read(entry.type)
                count = math.prod(self._get_entry(child).length for child in entry.children)
                return CppType("array", entry.size or count * element.size, count=count, members=(Member("", element),))
            case "structure_type" | "class_type" | "union_type":
                members = tuple(self._list_members(entry))
                return CppType("union" if entry.tag == "union_type" else "struct", entry.size, members=members)
            case tag if tag in _POINTERS:
                return CppType("pointer", 8, self._find_pointee_dtype(entry), is_read_only=self.is_const(entry.type))
        return CppType("opaque", entry.size)

    def _list_members(self, record: DebugEntry) -> Iterator[Member]:
        for entry in map(self._get_entry, record.children):
            if entry.tag not in ("member", "inheritance") or entry.is_static:
                continue
            name = "" if entry.name.startswith(_NVCC_BASE_CLASS) else entry.name
            yield Member(name, CppType("opaque", 0) if entry.is_bit_field else self.read(entry.type), entry.offset)

    def _find_pointee_dtype(self, pointer: DebugEntry) -> str:
        """Return the type of the numbers that a pointer leads to. A struct is not followed: it may lead to itself."""
        pointee, _ = self._skip_qualifiers(pointer.type)
        if pointee.tag in _POINTERS:
            return "ptr"
        is_vector = pointee.name in VECTORS or _VECTOR_CLASS.fullmatch(pointee.name)
        if not (is_vector or pointee.tag == "base_type" or pointee.name in _DTYPE_BY_NAME):
            return ""
        first = next(list_fields(self.read(pointer.type))).type
        return "u8" if first.has_any_sign else first.dtype  # a char pointer is how C says bytes


def match_variables(name: str, variables: Sequence[CppVariable]) -> list[CppVariable]:
    """Return the variables that have this name, or else those whose names end with it."""
    exact = [variable for variable in variables if variable.name == name]
    return exact or [variable for variable in variables if variable.name.endswith(f"::{name}")]


def list_fields(
    whole: CppType, wanted: Collection[tuple[str, ...]] = (), path: tuple[str, ...] = (), offset: int = 0
) -> Iterator[Field]:
    """Yield the scalars and pointers of a value, in order. Of a union, take the member that a `wanted` path enters."""
    if whole.kind == "array":
        element = whole.members[0].type
        for index in range(whole.count):
            yield from list_fields(element, wanted, (*path, str(index)), offset + index * element.size)
    elif whole.kind in ("struct", "union"):
        members = whole.members if whole.kind == "struct" else _choose_union_member(whole, wanted, path)
        for member in sorted(members, key=lambda member: member.offset):
            inner_path = (*path, member.name) if member.name else path
            yield from list_fields(member.type, wanted, inner_path, offset + member.offset)
    else:
        yield Field(path, offset, whole)


def list_element_types(whole: CppType) -> Iterator[CppType]:
    """Yield the type of each scalar or pointer in a value, but for an array only those of its first element."""
    while whole.kind == "array":
        whole = whole.members[0].type
    return (field.type for field in list_fields(whole))


def _choose_union_member(union: CppType, wanted: Collection[tuple[str, ...]], path: tuple[str, ...]) -> list[Member]:
    """Return the member that is wanted, or else an anonymous one, as holds a vector's x and y, or else the largest."""
    names = {each[len(path)] for each in wanted if len(each) > len(path) and each[: len(path)] == path}
    ranked = sorted(union.members, key=lambda member: (member.name not in names, bool(member.name), -member.type.size))
    return ranked[:1]
