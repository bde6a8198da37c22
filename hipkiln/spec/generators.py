"""Run a `generator`, or reuse its last answer while nothing that it depends on has changed."""

import base64
import glob
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from hipkiln import files
from hipkiln.errors import KilnError
from hipkiln.spec import usercode
from hipkiln.spec.model import KERNEL_FOLDER, Arch, Function


class Generators:
    def __init__(self, root: Path, memo_folder: Path) -> None:
        self.root = root
        self.memo_folder = memo_folder
        self.answers: dict[str, Any] = {}
        self._hashes: dict[tuple[str, ...], list[tuple[str, str | None]]] = {}

    def run(self, function: Function, depends: Iterable[str], arch: Arch, options: Mapping[str, Any]) -> list[Any]:
        """The variants as plain data, with constant buffers in base64."""
        key = files.digest([function, self._inputs(tuple(depends)), arch.name, arch.facts, options])
        answer = self.answers.get(key) or files.read_sealed(self.memo_folder / key)
        if answer is None:
            call = usercode.load(function, self.root)
            try:
                made = call(SimpleNamespace(**{**arch.facts, "name": arch.name}), **options)
                made = [made] if isinstance(made, dict) else list(made or ())
                answer = json.loads(json.dumps([_encoded(variant) for variant in made], default=_plain))
            except (Exception, SystemExit) as error:
                raise KilnError(f"{function} failed: {usercode.describe(error, self.root)}") from None
        self.answers[key] = answer
        return list(answer)

    def remember(self) -> None:
        """Keep this run's answers, and only those."""
        for key, answer in self.answers.items():
            files.write_sealed(self.memo_folder / key, answer)
        for path in self.memo_folder.glob("*"):
            if path.name not in self.answers:
                files.remove(path)

    def _inputs(self, depends: tuple[str, ...]) -> list[tuple[str, str | None]]:
        if depends not in self._hashes:
            paths = set((self.root / KERNEL_FOLDER).rglob("*.py"))
            for pattern in depends:
                name = usercode.inside_project(KERNEL_FOLDER, pattern)
                matches = glob.glob(name, root_dir=self.root, recursive=True)
                if not matches:
                    raise KilnError(f"depends: nothing matches {name}")
                for match in matches:
                    paths |= {self.root / match, *(self.root / match).rglob("*")}
            self._hashes[depends] = sorted(
                (os.path.relpath(path, self.root), files.file_sha256(path))
                for path in paths
                if path.is_file() and "__pycache__" not in path.parts
            )
        return self._hashes[depends]


def _encoded(variant: object) -> dict[str, Any]:
    if not isinstance(variant, dict):
        raise TypeError(f"it must return a list of dicts, one for each variant, not of {type(variant).__name__}")
    constants = {
        name: base64.b64encode(data.tobytes() if hasattr(data, "tobytes") else memoryview(data)).decode()
        for name, data in variant.get("constants", {}).items()
    }
    return {**variant, "constants": constants}


def _plain(value: Any) -> object:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot stand in a variant")
