"""Read YAML into values that remember their lines.

PyYAML's own constructor keeps the last of two equal keys, reads `1e-3` as text and `y` or `on` as true, and
expands aliases without bound. So only its parser is used, and scalars follow YAML 1.2.
"""

import codecs
import re
from collections.abc import Iterator
from typing import Any

import yaml

from hipkiln.errors import KilnError, Place, Problems

MAX_BYTES = 4 << 20
MAX_DEPTH = 32
MAX_VALUES = 500_000  # after aliases are expanded

_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
# Hex and zero-led numbers stay text, so that a define reaches the compiler as it was typed.
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9_]{0,30})")
_FLOAT = re.compile(r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?|[0-9]+[eE][-+]?[0-9]{1,2})")


class Map(dict[str, Any]):
    def __init__(self, place: Place) -> None:
        self.place = place
        self.places: dict[str, Place] = {}

    def at(self, key: str) -> Place:
        return self.places.get(key, self.place)

    def put(self, key: str, value: object, place: Place) -> None:
        self[key] = value
        self.places[key] = place

    def each(self, key: str) -> list[tuple[Any, Place]]:
        """The items of a list with their places. One value stands for a list of one."""
        value = self.get(key)
        if isinstance(value, Seq):
            return list(zip(value, value.places, strict=True))
        return [] if value is None else [(value, self.at(key))]

    def mapping(self, key: str) -> "Map":
        value = self.get(key)
        return value if isinstance(value, Map) else Map(self.at(key))


class Seq(list[Any]):
    def __init__(self) -> None:
        self.places: list[Place] = []

    def put(self, value: object, place: Place) -> None:
        self.append(value)
        self.places.append(place)


def truth(value: object) -> bool:
    return value.lower() in ("yes", "on") if isinstance(value, str) else bool(value)


def locate(value: Any, place: Place) -> Any:
    """Plain Python data as a document, every part of it at one place."""
    if isinstance(value, dict):
        mapping = Map(place)
        mapping.update({str(key): locate(item, place) for key, item in value.items()})
        return mapping
    if isinstance(value, list | tuple):
        items = Seq()
        for item in value:
            items.put(locate(item, place), place)
        return items
    return value


def parse(data: bytes, file: str, problems: Problems) -> Map | None:
    """The file's top mapping, or None after recording why there is none."""
    reader = _Reader(file, problems)
    try:
        return reader.document(data)
    except KilnError as error:
        problems.add(reader.place, str(error))
    except UnicodeDecodeError as error:
        problems.add(Place(file, data.count(b"\n", 0, error.start) + 1), "not UTF-8 text: save it as UTF-8")
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        start = f" ({error.context} at line {error.context_mark.line + 1})" if error.context_mark else ""
        problems.add(
            Place(file, line + 1),
            _TOO_DEEP
            if "nesting depth" in str(error.problem)
            else f"not valid YAML: {error.problem}{start}. Indent with spaces, not tabs, and quote text "
            "that holds ': ', or brackets or commas inside [...] or {...}",
        )
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position)
        problems.add(Place(file, line + 1), f"not valid YAML: {error.reason}: remove that character")
    return None


class _Reader:
    def __init__(self, file: str, problems: Problems) -> None:
        self.place = Place(file, 1)
        self.problems = problems
        self.events: Iterator[yaml.Event] = iter(())
        self.anchors: dict[str, tuple[object, int, int]] = {}  # value, size, height
        self.size = 0
        self.deepest = 0

    def document(self, data: bytes) -> Map:
        if len(data) > MAX_BYTES:
            raise KilnError(f"larger than the limit of {MAX_BYTES >> 20} MiB: use for_each or a generator")
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        self.events = yaml.parse(data.decode("utf-16" if wide else "utf-8-sig"), _LOADER)
        top = None
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                value = self.value(event, 0)
                if top is not None and value is not None:
                    raise KilnError("a second YAML document: remove the '---' line above")
                top = value if top is None else top
        if not isinstance(top, Map):
            raise KilnError("expected a mapping that starts with 'version: 1'")
        return top

    def value(self, event: Any, depth: int) -> Any:
        self.place = Place(self.place.file, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise KilnError(f"*{event.anchor} names no finished anchor: put &{event.anchor} above it")
            value, size, height = self.anchors[event.anchor]
            self.grow(size, depth + height)
            return value
        if event.tag and not (event.tag.endswith(":str") and isinstance(event, yaml.ScalarEvent)):
            raise KilnError(f"the tag {event.tag!r} is not supported: remove it, or write 'not' for '!'")
        size, deepest, self.deepest = self.size, self.deepest, depth
        self.grow(1, depth)
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style or event.tag else _scalar(event.value)
        elif isinstance(event, yaml.MappingStartEvent):
            value = self.mapping(depth)
        else:
            value = Seq()
            while not isinstance(item := next(self.events), yaml.SequenceEndEvent):
                value.put(self.value(item, depth + 1), self.place_of(item))
        if event.anchor:
            self.anchors[event.anchor] = value, self.size - size, self.deepest - depth
        self.deepest = max(deepest, self.deepest)
        return value

    def mapping(self, depth: int) -> Map:
        result = Map(self.place)
        merged: list[Map] = []
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            place = self.place_of(event)
            key = self.value(event, depth + 1)
            if isinstance(key, Map | Seq):
                raise KilnError("a key must be plain text: quote it")
            key = event.value if isinstance(event, yaml.ScalarEvent) else str(key)
            value = self.value(next(self.events), depth + 1)
            if key == "<<":
                merged += value if isinstance(value, Seq) else [value]
                if not all(isinstance(other, Map) for other in merged):
                    raise KilnError("'<<' merges mappings only: give it an alias of one")
            elif key in result:
                first = result.at(key).line
                self.problems.add(place, f"duplicate key {key!r} (first at line {first}): remove one")
            else:
                result.put(key, value, place)
        if not merged:
            return result
        # Merged keys come first, because the order of `args` is the order of the launch.
        whole = Map(result.place)
        for other in merged:
            for key in other:
                if key not in whole:
                    whole.put(key, other[key], other.at(key))
        for key in result:
            whole.put(key, result[key], result.at(key))
        return whole

    def place_of(self, event: Any) -> Place:
        return Place(self.place.file, event.start_mark.line + 1)

    def grow(self, size: int, depth: int) -> None:
        self.size += size
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise KilnError(_TOO_DEEP)
        if self.size > MAX_VALUES:
            raise KilnError(f"more than the limit of {MAX_VALUES} values once aliases are expanded")


def _scalar(text: str) -> object:
    if (word := text.lower()) in _WORDS:
        return _WORDS[word]
    if _INTEGER.fullmatch(text):
        return int(text.replace("_", ""))
    return float(text) if _FLOAT.fullmatch(text) else text
