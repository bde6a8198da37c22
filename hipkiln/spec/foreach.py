"""Expand `for_each`: one manifest entry becomes a kernel for each row of values."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from hipkiln.errors import KilnError
from hipkiln.spec.document import Map, Seq
from hipkiln.spec.expr import Value

MAX_ROWS = 1024
PLACEHOLDER = re.compile(r"\$?\{([A-Za-z_]\w*)\}")


def expand(name: str, raw: Map) -> Iterator[tuple[str, str, Map, dict[str, Value]]]:
    """Each kernel's name, the stem of its default source and symbol, its keys and its values."""
    if "for_each" not in raw:
        yield name, name, raw, {}
        return
    rows = raw["for_each"]
    axes = {key: [value for value, _ in rows.each(key)] for key in rows} if isinstance(rows, Map) else None
    if (math.prod(map(len, axes.values())) if axes else len(rows)) > MAX_ROWS:
        raise KilnError(f"for_each makes more than the limit of {MAX_ROWS} kernels: split it")
    if axes:
        rows = [dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values())]
    for row in rows:
        stem = PLACEHOLDER.sub(lambda match: _spelled(row.get(match[1], match[0])), name)  # noqa: B023
        # A name without placeholders gets the axes as a suffix, or a row's first value.
        suffix = [] if stem != name else list(row.values())[: None if axes else 1]
        yield "_".join([stem, *map(_spelled, suffix)]), stem, substitute(raw, row), dict(row)


def substitute(value: Any, values: Mapping[str, Value]) -> Any:
    """Replace each {name} that `values` has. Text that is one placeholder keeps the value's type."""
    if isinstance(value, str):
        if (whole := PLACEHOLDER.fullmatch(value)) and whole[1] in values:
            return values[whole[1]]
        return PLACEHOLDER.sub(lambda match: str(values.get(match[1], match[0])), value)
    if isinstance(value, Map):
        mapping = Map(value.place)
        for key, item in value.items():
            mapping.put(key, substitute(item, values), value.at(key))
        return mapping
    if isinstance(value, Seq):
        items = Seq()
        for item, place in zip(value, value.places, strict=True):
            items.put(substitute(item, values), place)
        return items
    return value


def _spelled(value: Value) -> str:
    text = str(value)
    return text.replace("-", "m").replace(".", "p") if isinstance(value, int | float) else text
