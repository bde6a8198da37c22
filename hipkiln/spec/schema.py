"""Check a document against its JSON Schema, and say what is wrong in the user's terms."""

import json
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from hipkiln.errors import Place, Problems, suggest
from hipkiln.spec.document import Map, Seq

FOLDER = Path(__file__).parent / "schemas"
_TYPES = {
    "object": "a mapping",
    "array": "a list",
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "null": "nothing",
}
KeyPath = tuple[str | int, ...]


@cache
def load(name: str) -> Any:
    return json.loads((FOLDER / f"{name}.json").read_bytes())


def validate(document: Map, name: str, problems: Problems, definition: str = "") -> set[KeyPath]:
    """Record every violation. Return the paths of the values that are unsafe to read."""
    from jsonschema import Draft202012Validator

    schema = load(name)
    if definition:
        schema = {"$defs": schema["$defs"], "$ref": f"#/$defs/{definition}"}
    elif document.get("version") in ("1", 1.0) and document["version"] is not True:
        document["version"] = 1
    else:
        version = document.get("version")
        cause = "add 'version: 1'" if version is None else "this hipkiln reads version 1: upgrade it"
        problems.add(document.at("version"), f"format version {version or 'missing'!r}: {cause}")
        if version is not None:
            return {()}
    broken: set[KeyPath] = set()
    for error in Draft202012Validator(schema).iter_errors(document):
        path = tuple(error.absolute_path)
        if error.validator != "additionalProperties":
            broken.add(path)
        for keys, message in _describe(error, path):
            problems.add(_place(document, keys), message)
    if "version" not in document and not definition and all(k in document for k in schema["required"][1:]):
        broken.discard(())
    return broken


def _describe(error: Any, path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    schema, value = error.schema, error.instance
    key = next((f"'{part}'" for part in reversed(path) if isinstance(part, str)), "the file")
    got = "a mapping" if isinstance(value, dict) else "a list" if isinstance(value, list) else repr(value)[:60]
    got = "nothing" if value is None else got
    hint = f". {schema['description']}" if "description" in schema else ""
    if error.validator == "additionalProperties":
        patterns = schema.get("patternProperties", {})
        for name in value:
            if name not in schema["properties"] and not any(re.search(p, name) for p in patterns):
                advice = suggest(name, schema["properties"])
                if name in load("manifest")["$defs"]["kernel"]["properties"] and "variants" in path:
                    advice = " here: move it up a level"
                yield (*path, name), f"unknown key {name!r}{advice}"
    elif error.validator == "required":
        for name in error.validator_value:
            if name not in value and name != "version":
                yield path, f"{key} needs '{name}'"
    elif error.validator == "type":
        types = [error.validator_value] if isinstance(error.validator_value, str) else error.validator_value
        wanted = " or ".join(_TYPES[name] for name in types if name != "null")
        yield path, f"{key} must be {wanted}, not {got}{hint}"
    elif error.validator == "enum":
        choices = [json.dumps(c).strip('"') for c in error.validator_value if c is not None]
        yield path, f"{got} is no value for {key}{suggest(str(value), choices)}"
    elif error.validator in ("minItems", "minProperties", "minLength") and not value:
        yield path, f"{key} is empty: fill it in, or remove it"
    elif error.validator == "pattern":
        yield path, f"{got} is no value for {key}{hint}"
    else:
        yield path, f"{key}: {error.message[-200:]}{hint}"


def _place(document: Map, path: KeyPath) -> Place:
    place = document.place
    node: Any = document
    for part in path:
        if isinstance(node, Map):
            place = node.at(str(part))
        elif isinstance(node, Seq):
            place = node.places[int(part)]
        node = node[part]
    return place
