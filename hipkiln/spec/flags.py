"""Which compiler flags the YAML may give.

A flag may change the code. It may not name an output, load a program, or read a file that the build would not
know to watch.
"""

import re
import shlex
from collections.abc import Iterator

from hipkiln.errors import KilnError, Problems
from hipkiln.spec.document import Map

SEARCH_FLAGS = ("-I", "-isystem", "-iquote", "-idirafter")
_JOINED = ("-D", "-U", *SEARCH_FLAGS)
_WITH_OPERAND = ("-mllvm", "-Xclang", "-Xptxas", "-include")
_MACRO = re.compile(r"-[DU][A-Za-z_]\w*(\([\w, .]*\))?(=.*)?", re.ASCII)
_PLAIN = re.compile(r"[-+]?[\w=+,.:-]+", re.ASCII)
_ALLOWED = re.compile(
    r"-O\w*|-std=.*|-w|-W(?![lpa],).*|-g(?!en|cc|split).*|-[fm].*|-Rpass.*|-pedantic.*|--gpu-max-threads-per-block=\d+"
    r"|--?(use_fast_math|lineinfo|restrict|expt-relaxed-constexpr|(maxrregcount|fmad|ftz|prec-div|prec-sqrt)=\w+)"
)
_CLANG_OPERAND = re.compile(r"-target-feature|[+-](?!(load|emit|ast|o$|x$))[a-z][\w=-]*")
_TOUCHES_FILES = re.compile(
    r"plugin|output|dump|save|file|-dir|path|trace|record|module|coverage|crash|stack-usage|-rdc|syntax-only"
    r"|list=|cuid|use-ld|report|^--?load|^-o$|driver|dot-|view-"
)


def read(raw: Map, problems: Problems) -> tuple[str, ...]:
    """The checked `flags` of a mapping, one argument each."""
    words: list[str] = []
    for item, place in raw.each("flags"):
        # In a list, a define or a folder is one item whatever it holds.
        whole = isinstance(raw["flags"], list) and item.startswith(_JOINED) and " -" not in item
        try:
            words += [item] if whole and item.partition(" ")[0] not in _JOINED else shlex.split(item)
        except ValueError:
            problems.add(place, f"the quotes in {item!r} do not close")
    with problems.at(raw.at("flags")):
        return tuple(_checked(iter(words)))
    return ()


def _checked(words: Iterator[str]) -> Iterator[str]:
    for flag in words:
        operand = next(words, "") if flag in _JOINED or flag in _WITH_OPERAND else None
        if operand == "":
            raise KilnError(f"the flag {flag} needs a value after it")
        if operand and flag in _JOINED:
            flag, operand = flag + operand, None
        whole = f"{flag} {operand}" if operand else flag
        if not whole.isprintable() or not _is_allowed(flag, operand):
            raise KilnError(
                f"the flag {whole!r} is not allowed: give flags that shape the code (-D, -U, -I, -O, -f, -m, "
                "-W, -g, -std, -mllvm), not ones that name outputs, targets or programs"
            )
        yield from [flag, operand] if operand else [flag]


def _is_allowed(flag: str, operand: str | None) -> bool:
    if flag.startswith(("-D", "-U")):
        return bool(_MACRO.fullmatch(flag)) and not flag.endswith("\\")
    if flag.startswith(SEARCH_FLAGS) or flag == "-include":
        return not (operand or "").startswith(("-", "@"))
    word = operand or flag
    if not _PLAIN.fullmatch(word) or (_TOUCHES_FILES.search(word) and not flag.startswith("-W")):
        return False
    if flag == "-Xclang":
        return bool(_CLANG_OPERAND.fullmatch(word))
    return bool(operand or _ALLOWED.fullmatch(flag))
