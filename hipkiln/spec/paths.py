"""Check the names that the YAML gives for the project's files and functions."""

import os
import posixpath
import re
from pathlib import Path

from hipkiln.errors import KilnError, suggest
from hipkiln.layout import KERNEL_FOLDER
from hipkiln.usercode import Function


def inside_project(folder: str, name: str) -> str:
    """The path from the project's root of a file that the YAML names."""
    path = posixpath.normpath(posixpath.join(folder, name))
    if posixpath.isabs(path) or path.split("/")[0] == ".." or path.startswith(("-", "@")) or not path.isprintable():
        raise KilnError(f"{name!r} is outside the project: give a path from {folder}/")
    return path


def locate(text: str, root: Path) -> Function:
    """Check `file.py:function` without running the file."""
    match = re.fullmatch(r"(.+\.py):([A-Za-z_]\w*)", text)
    if not match:
        raise KilnError(f"cannot read {text!r}: write it like 'reference.py:my_function'")
    file = inside_project(KERNEL_FOLDER, match[1])
    if not os.path.isfile(root / file):
        others = [str(path.relative_to(root / KERNEL_FOLDER)) for path in (root / KERNEL_FOLDER).rglob("*.py")]
        raise KilnError(f"{file} does not exist{suggest(match[1], others)}")
    return Function(file, match[2])
