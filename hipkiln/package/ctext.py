"""Write exported expressions and values as C that is C++ too."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from hipkiln.package.trees import COMPARISONS, REAL, Tree, Trees

# Keywords of both languages, and macros that compilers or the usual headers define
_RESERVED = re.compile(
    r"alignas|alignof|and_eq|asm|auto|bitand|bitor|bool|case|catch|char|char\d+_t|compl|concept|const|consteval"
    r"|constexpr|constinit|const_cast|co_await|co_return|co_yield|decltype|default|delete|do|double|dynamic_cast|enum"
    r"|explicit|export|extern|float|friend|goto|inline|int|long|mutable|namespace|new|noexcept|not_eq|nullptr|operator"
    r"|or_eq|private|protected|public|register|reinterpret_cast|requires|restrict|short|signed|sizeof|static"
    r"|static_assert|static_cast|struct|switch|template|this|thread_local|throw|typedef|typeid|typename|typeof|union"
    r"|unsigned|using|virtual|void|volatile|wchar_t|xor|xor_eq|errno|linux|unix|complex|stdin|stdout|stderr|I|NULL|EOF"
    r"|NAN|INFINITY|u?int\d+_t|size_t|(U?INT\d*|SIZE)_(MIN|MAX)"
)
_CHECKED = {"+": "add", "-": "sub", "*": "mul", "/": "div"}
# Bytes, bits of fraction, bias, and the codes of the largest finite value and of NaN
_FLOATS = {
    "f32": "4, 23, 127, 0x7f7fffff, 0x7fc00000",
    "f16": "2, 10, 15, 0x7bff, 0x7e00",
    "bf16": "2, 7, 127, 0x7f7f, 0x7fc0",
    "f8e4m3": "1, 3, 7, 0x7e, 0x7f",
    "f8e5m2": "1, 2, 15, 0x7b, 0x7e",
    "f8e4m3fnuz": "1, 3, 8, 0x7f, 0x80",
    "f8e5m2fnuz": "1, 2, 16, 0x7f, 0x80",
}


def string(text: str | None) -> str:
    """Octal escapes end by themselves, and a question mark could begin a trigraph."""
    if text is None:
        return "NULL"
    return (
        '"' + "".join(chr(b) if 32 <= b < 127 and chr(b) not in '"\\?' else f"\\{b:03o}" for b in text.encode()) + '"'
    )


class Code:
    """For one kernel. The code reads its scalars from `a` and the device from `d`, and leaves a fault in `e`."""

    def __init__(self, prefix: str, scalars: Sequence[Mapping[str, Any]]) -> None:
        self._internal = f"{prefix}_i_"
        self._trees = Trees(row["name"] for row in scalars if row["type"] == "real")
        self.unsigned = {row["name"] for row in scalars if row["type"] == "address" or row["dtype"] == "u64"}
        self.fields: dict[str, str] = {row["name"]: row["name"] for row in scalars}
        for name in filter(_RESERVED.fullmatch, list(self.fields)):
            field = name
            while field in self.fields.values():
                field += "_"
            self.fields[name] = field

    def of(self, tree: Tree) -> str:
        if isinstance(tree, int):
            return str(int(tree)) if abs(tree) < 2**31 else f"{'-' * (tree < 0)}INT64_C({abs(tree)})"
        if tree == "cu_count":
            return f"{self._internal}cu_count(e, d)"
        if isinstance(tree, str):
            field = f"a->{self.fields[tree]}"
            return f"{self._internal}signed(e, {field})" if tree in self.unsigned else field
        operator, *operands = tree
        if operator == "real":
            return repr(operands[0])
        parts = [self._operand(operand) for operand in operands]
        is_real = operator != "to_int" and self._trees.type_of(operands[-1]) == REAL
        if operator in ("and", "or"):
            return f" {'&&' if operator == 'and' else '||'} ".join(parts)
        if operator in COMPARISONS.values() or (is_real and operator in ("+", "-", "*")):
            return f" {operator} ".join(parts)
        if form := {"not": "!{}", "if": "{} ? {} : {}", "to_real": "(double){}"}.get(operator):
            return form.format(*parts)
        name = "real_" * is_real + _CHECKED.get(operator, operator)
        return f"{self._internal}{name}({'e, ' * (operator not in ('min', 'max'))}{', '.join(parts)})"

    def bits(self, kind: str, size: int, value: Tree) -> str:
        """Of an argument. An address and a u64 use all 64, which the arithmetic cannot."""
        if isinstance(value, str) and value in self.unsigned:
            return f"a->{self.fields[value]}"
        if kind == "f64":
            return f"{self._internal}f64({self.of(value)})"
        if kind == "int":
            return f"{self._internal}int(e, {self.of(value)}, {size})"
        return f"{self._internal}float(e, {self.of(value)}, {_FLOATS[kind]})"

    def _operand(self, tree: Tree) -> str:
        code = self.of(tree)
        return code if not isinstance(tree, list) or self._is_call(tree) else f"({code})"

    def _is_call(self, tree: Tree) -> bool:
        if tree[0] in ("+", "-", "*"):
            return self._trees.type_of(tree) != REAL
        return tree[0] not in ("and", "or", "not", "if", *COMPARISONS.values())
