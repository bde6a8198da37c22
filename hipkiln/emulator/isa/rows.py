"""Arithmetic instructions are rows of a table: a name, a signature and a function of arrays.

In "u32 mask <- u32 u32 mask" the results come first, and each type takes the next operand. `type:text` takes none,
but stands for an operand that the listing leaves out: `bool:scc`, `mask:vcc`, or `f32:0` for the first one again.
A result is cast to its type. A keyword-only parameter of the function is given the modifier of that name.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np


class Row(NamedTuple):
    results: list[str]
    sources: list[str]
    function: Callable[..., Any]


ROWS: dict[str, Row] = {}
FLOATS = ("f16", "f32", "f64")
COMPARISONS: dict[str, Callable[..., Any]] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_ORDERED: dict[str, Callable[..., Any]] = {name: COMPARISONS[name] for name in ("eq", "lt", "le", "gt", "ge")}
_ORDERED["lg"] = lambda a, b: (a < b) | (a > b)
FLOAT_COMPARISONS: dict[str, Callable[..., Any]] = {
    **_ORDERED,
    **{f"n{name}": lambda a, b, test=test: ~test(a, b) for name, test in _ORDERED.items()},
    "o": lambda a, b: (a == a) & (b == b),
    "u": lambda a, b: (a != a) | (b != b),
}


def row(names: str, signature: str, function: Callable[..., Any], types: Iterable[str] = ("",)) -> None:
    """Add a row for each name and type. T stands for the type, which is unsigned where the name has b32."""
    for kind in types:
        results, _, sources = signature.replace("T", kind.replace("b", "u")).partition("<-")
        for name in names.split():
            ROWS[name.replace("T", kind)] = Row(results.split(), sources.split(), function)
