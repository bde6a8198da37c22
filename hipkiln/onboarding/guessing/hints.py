"""Read what a source's text says of a function's launch: at its launch sites, and in comments such as `Block: [32]`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from hipkiln.errors import KilnError, Place
from hipkiln.onboarding.guessing.model import Dims, Hints
from hipkiln.spec import expr

_MOST_SUBSTITUTIONS = 8  # of names by their definitions, which may be circular
_BRACKETED = r"(?:[^()\[\]\n]|\((?:[^()\n]|\([^()\n]*\))*\))*"
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_DESCRIBED = rf"(?i)\b(?:{{}})(?:[ _]?(?:dims?|size))?\s*[:=]\s*(?:dim3)?[\[(]({_BRACKETED})[\])]"
_DESCRIBED_THREADS = re.compile(r"(?i)\bblock(?:[ _]?(?:dim|size))?\s*[:=]\s*(\d+)\b(?!-)|\b(\d+) threads\b")
_CAST = re.compile(r"static_cast<[^<>]*>|\((?:unsigned |const )*(?:int|unsigned|size_t|u?int\d+_t)\)|std::")
_DYNAMIC_LDS = re.compile(r"\bextern\s+(\w+\s+)*?__shared__|HIP_DYNAMIC_SHARED")
_WAVE_SIZE = re.compile(r"\bwarpSize\b|__AMDGCN_WAVEFRONT_SIZE|amdgcn_wavefrontsize")
_ARCH_MACRO = re.compile(r"__(gfx|GFX)\w+__")


class _Site(NamedTuple):
    """One launch in host code."""

    grid: str
    block: str
    arguments: Sequence[str]
    scope: str  # the code that defines its names. It ends at the launch, since the last definition counts.


def read_hints(function: str, text: str, code: str, host_code: Sequence[str], integers: Sequence[str]) -> Hints:
    """Return the hints for a function. `integers` has the name of each parameter, or "" for one that is no integer.

    `text` is its file as written, and `code` is that file and its headers without comments. `host_code` is the code of
    other files that may launch it.
    """
    name = function.partition("<")[0].rpartition("::")[2]
    return _read_hints(name, text, code, tuple(host_code), tuple(integers))


@lru_cache(maxsize=16)  # a template may have hundreds of instances
def _read_hints(name: str, text: str, code: str, host_code: tuple[str, ...], integers: tuple[str, ...]) -> Hints:
    scalars = {each: each for each in integers if each}
    launched_blocks, described_blocks, grids = [], [], []
    constants: dict[str, int] = {}
    sites = list(_find_launch_sites(name, code))
    for site in sites or [site for other in host_code for site in _find_launch_sites(name, other)]:
        launched_blocks.append(_read_block(site.block, site.scope))
        passed = dict(zip(integers, site.arguments, strict=False)) if len(site.arguments) == len(integers) else {}
        passed.pop("", None)
        parameters = {argument: parameter for parameter, argument in passed.items()}
        grids.append([_translate(size, site.scope, parameters) for size in _split_dims(site.grid, site.scope)])
        values = {parameter: _translate(argument, site.scope, {}) for parameter, argument in passed.items()}
        constants = {parameter: int(value) for parameter, value in values.items() if value.isdigit()} | constants
    for comments in _list_comments(name, text):
        for block in re.findall(_DESCRIBED.format("block|workgroup|threads"), comments):
            described_blocks.append(_read_block(f"dim3({block})", code))
        described_blocks += [(int(first or second), 1, 1) for first, second in _DESCRIBED_THREADS.findall(comments)]
        for grid in re.findall(_DESCRIBED.format("grid"), comments):
            grids.append([_translate(size.rpartition("=")[2], code, scalars) for size in _split_arguments(grid)])
    return Hints(
        launched_blocks=list(dict.fromkeys(filter(None, launched_blocks))),
        described_blocks=list(dict.fromkeys(filter(None, described_blocks))),
        grids=grids,
        constants=constants,
        has_dynamic_lds=has_dynamic_lds(code),
        reads_wave_size=bool(_WAVE_SIZE.search(code)),
        tests_arch=bool(_ARCH_MACRO.search(code)),
        is_from_library=name not in code,
    )


def has_dynamic_lds(code: str) -> bool:
    return bool(_DYNAMIC_LDS.search(code))


def _find_launch_sites(name: str, code: str) -> Iterator[_Site]:
    if name not in code:
        return
    instance = rf"\b{re.escape(name)}\s*(?:<[^;{{}}]*?>)?"
    chevrons = rf"{instance}\s*<<\s*<([^;]*?)>>\s*>\s*\(([^;]*)\)\s*;"
    macro = rf"hipLaunchKernelGGL\s*\([\s(]*(?:HIP_KERNEL_NAME\s*\()?\s*(?:\w+::)*{instance}[\s)]*,([^;]*)\)\s*;"
    for site in re.finditer(f"{chevrons}|{macro}", code):
        configuration = _split_arguments(site[1] or site[3] or "")
        arguments = _split_arguments(site[2] or "") if site[1] else configuration[4:]
        if len(configuration) >= 2:
            yield _Site(configuration[0], configuration[1], arguments, f"{code[site.end() :]}\n{code[: site.start()]}")


def _list_comments(name: str, text: str) -> list[str]:
    """Return the comments that may describe the function: those just before it, inside it, and atop its file."""
    blanked = _COMMENT.sub(lambda comment: " " * len(comment[0]), text)
    definition = re.search(rf"__global__[^;{{}}]*?\b{re.escape(name)}\s*\([^;{{}}]*\{{", blanked)
    if not definition:
        return []
    start = blanked.rfind("\n}", 0, definition.start()) + 1
    end = blanked.find("\n}", definition.end())
    parts = [text[start : definition.end()], text[definition.end() : max(end, 0)], text[: blanked.find("{")]]
    return ["\n".join(_COMMENT.findall(part)) for part in parts]


def _split_arguments(text: str) -> list[str]:
    """Split a text at the commas that are in no brackets."""
    arguments, depth = [""], 0
    for letter in text:
        depth += (letter in "([{") - (letter in ")]}")
        if letter == "," and not depth:
            arguments.append("")
        else:
            arguments[-1] += letter
    return [argument.strip() for argument in arguments]


def _split_dims(text: str, code: str) -> list[str]:
    """Return the expression for each axis of a dim3, which may be a variable that `code` defines."""
    if re.fullmatch(r"\w+", text):
        text = _find_definition(text, code) or text
    constructed = re.fullmatch(r"dim3\s*[({](.*)[)}]|\{(.*)\}", text, re.DOTALL)
    return _split_arguments(constructed[1] or constructed[2] or "")[:3] if constructed else [text]


def _find_definition(name: str, code: str) -> str | None:
    """Return the last value that the code gives to a macro or a variable."""
    patterns = (
        rf"#\s*define\s+{name}[ \t]+([^\n]+)",
        rf"\b(?:int|unsigned|long|auto|dim3|\w+_t|const|constexpr)\s+{name}\s*=([^;]+);",
        rf"\b{name}\s*=\s*(dim3[^;]+);",
        rf"\bdim3\s+(?:[^;]*?,\s*)??{name}\s*[({{]({_BRACKETED}?)[)}}]\s*[;,]",
    )
    definitions = list(re.finditer("|".join(patterns), code)) if name in code else []
    if not definitions:
        return None
    macro, initial, assigned, constructed = definitions[-1].groups()
    return (macro or initial or assigned or f"dim3({constructed})").strip()


def _read_block(text: str, code: str) -> Dims | None:
    """Return the block that a C++ expression gives, or None if it is not a constant."""
    sizes = [_translate(size, code, {}) for size in _split_dims(text, code)]
    if not all(size.isdigit() and int(size) for size in sizes):
        return None
    x, y, z = [*map(int, sizes), 1, 1][:3]
    return x, y, z


def _translate(text: str, code: str, scalars: Mapping[str, str]) -> str:
    """Return an integer expression of C++ or of a comment as a manifest's, or "" if it has unknown names.

    `scalars` maps names of the text to the kernel's parameters.
    """

    def substitute(word: re.Match[str]) -> str:
        name, axis = word.groups()
        if name in scalars:
            return word[0]
        if axis:
            return f"({[*_split_dims(name, code), '1', '1']['xyz'.index(axis)]})"
        definition = _find_definition(name, code)
        return f"({definition})" if definition else name

    for _ in range(_MOST_SUBSTITUTIONS):
        before, text = text, re.sub(r"\b([A-Za-z_]\w*)\b(?!\s*\()(?:\.([xyz])\b)?", substitute, _CAST.sub("", text))
        if text == before or len(text) > 1000:
            break
    text = re.sub(r"(?i)\b(\d+)[ul]+\b", r"\1", " ".join(text.split())).replace("\N{MULTIPLICATION SIGN}", "*")
    text = re.sub(rf"\bceil\(({_BRACKETED})/({_BRACKETED})\)", r"cdiv(\1, \2)", text)
    text = re.sub(r"(?i)\b(ceil\w*_?div\w*|div_?(ceil|up|round_up))\(", "cdiv(", text)
    text = re.sub(r"\b1\s*<<\s*(\d\d?)\b", lambda shift: str(1 << int(shift[1])), text)
    with suppress(KilnError):
        expression = expr.parse(text.replace("/", "//"), Place("", 1)).fold({})
        if expression.names <= scalars.keys():
            return re.sub(r"\b[A-Za-z_]\w*", lambda name: scalars.get(name[0], name[0]), expression.text)
    return ""
