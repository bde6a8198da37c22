"""Read the types of kernels and variables from the text of clang's LLVM IR, whose metadata mirrors DWARF.

Only the compiler's front end has to run for this, which is a small part of a large file's compile.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

from hipkiln.codeobject.cpp_types import CppVariable, DebugEntry, KernelTypes, Member, SourceTypes, TypeReader

_NAME = r'("[^"\n]+"|[\w.$]+)'
_METADATA = re.compile(r"^!(\d+) = (?:distinct )?!(.*)$", re.MULTILINE)
_METADATA_FIELD = re.compile(r'(\w+): ("[^"]*"|[^,)]*)')
_FUNCTION = re.compile(rf"^define (?P<head>[^@\n]*)@{_NAME}\((?P<rest>.*)\n(?P<body>(?:[^}}\n].*\n|\n)*)", re.MULTILINE)
_GLOBAL = re.compile(
    rf"^@{_NAME} = [\w ]*addrspace\((?P<space>[14])\) (?P<definition>.*), !dbg !(?P<debug>\d+)", re.MULTILINE
)
_REFERENCE = re.compile(f"@{_NAME}")
_STARTS_AS_ZEROS = re.compile(r" (zeroinitializer|undef|poison|null|false|0|0\.0+e\+00|0x[HR]0000)(, comdat)?, align")
_CONSTANT_SPACE = "4"


def read_types(text: str) -> SourceTypes:
    return _Module(text).read()


class _Module:
    def __init__(self, text: str) -> None:
        self._text = text
        self._metadata = {int(number): node for number, node in _METADATA.findall(text)}
        self._types = TypeReader(self._get_entry)
        self._functions = {match[2].strip('"'): match for match in _FUNCTION.finditer(text)}
        self._references: dict[str, set[str]] = {}  # by function

    def read(self) -> SourceTypes:
        definitions = {match[1].strip('"'): match for match in _GLOBAL.finditer(self._text)}
        variables = [self._read_variable(symbol, match) for symbol, match in definitions.items()]
        unset = [symbol for symbol, match in definitions.items() if _STARTS_AS_ZEROS.search(match["definition"])]
        names = self._read_parameter_names()
        kernels = {}
        for symbol, match in self._functions.items():
            debug = re.search(r"!dbg !(\d+)", match["rest"])
            if "amdgpu_kernel" in match["head"] and debug:
                parameters = tuple(self._list_parameters(int(debug[1]), names[int(debug[1])]))
                reached = self._find_reached(symbol) if unset else set()
                kernels[symbol] = KernelTypes(symbol, parameters, tuple(each for each in unset if each in reached))
        return SourceTypes(kernels, [variable for variable in variables if variable.name])

    def _get_fields(self, number: int | None) -> dict[str, str]:
        """Return the fields of a node such as `DIBasicType(name: "int", size: 32)`."""
        node = "" if number is None else self._metadata[number]
        return {key: value.strip('"') for key, value in _METADATA_FIELD.findall(node)}

    def _list_items(self, reference: str | None) -> list[int]:
        """Return the numbers in a list such as `!{null, !4, !7}`, without the nulls."""
        number = _parse_reference(reference)
        return [] if number is None else [int(item) for item in re.findall(r"!(\d+)", self._metadata[number])]

    def _get_entry(self, number: int) -> DebugEntry:
        fields = self._get_fields(number)
        implied_tag = "base_type" if self._metadata[number].startswith("DIBasicType") else ""
        flags = fields.get("flags", "")
        count = fields.get("count", "")
        return DebugEntry(
            tag=fields.get("tag", implied_tag).removeprefix("DW_TAG_"),
            name=fields.get("name", ""),
            type=_parse_reference(fields.get("baseType")),
            size=int(fields.get("size", 0)) // 8,
            offset=int(fields.get("offset", 0)) // 8,
            encoding=fields.get("encoding", "").removeprefix("DW_ATE_"),
            length=int(count) if count.isdecimal() else 0,
            is_bit_field="DIFlagBitField" in flags,
            is_static="DIFlagStaticMember" in flags,
            children=self._list_items(fields.get("elements")),
        )

    def _read_parameter_names(self) -> defaultdict[int | None, dict[int, str]]:
        """Return the names of parameters, by their function's number and then by position, counted from 1."""
        names: defaultdict[int | None, dict[int, str]] = defaultdict(dict)
        for number, node in self._metadata.items():
            if node.startswith("DILocalVariable") and "arg: " in node:
                fields = self._get_fields(number)
                names[_parse_reference(fields["scope"])][int(fields["arg"])] = fields.get("name", "")
        return names

    def _list_parameters(self, function: int, names: dict[int, str]) -> Iterator[Member]:
        function_type = self._get_fields(_parse_reference(self._get_fields(function)["type"]))
        for position, number in enumerate(self._list_items(function_type["types"]), start=1):
            yield Member(names.get(position, ""), self._types.read(number))

    def _read_variable(self, symbol: str, definition: re.Match[str]) -> CppVariable:
        fields = self._get_fields(_parse_reference(self._get_fields(int(definition["debug"]))["var"]))
        parts = [fields.get("name", "")]
        declaration = self._get_fields(_parse_reference(fields.get("declaration"))) or fields  # that is in a class
        scope = self._get_fields(_parse_reference(declaration.get("scope")))
        while scope and parts[0]:
            parts.append(scope.get("name", ""))
            scope = self._get_fields(_parse_reference(scope.get("scope")))
        number = _parse_reference(fields["type"])
        name = "::".join(filter(None, reversed(parts)))
        is_constant_memory = definition["space"] == _CONSTANT_SPACE
        return CppVariable(name, symbol, self._types.read(number), self._types.is_const(number), is_constant_memory)

    def _find_reached(self, kernel: str) -> set[str]:
        """Return the symbols that a kernel names, with those that the functions which it calls name."""
        reached, pending = {kernel}, [kernel]
        while pending:
            function = pending.pop()
            if function not in self._references:
                body = self._functions[function]["body"]
                self._references[function] = {name.strip('"') for name in _REFERENCE.findall(body)}
            new = self._references[function] - reached
            reached |= new
            pending += new & self._functions.keys()
        return reached


def _parse_reference(text: str | None) -> int | None:
    """Return 7 for `!7`, and None for `null` or a field that is left out."""
    return int(text[1:]) if text and text[1:].isdecimal() else None
