"""A command's answer, for a person or for a program."""

import json
from argparse import Namespace
from collections.abc import Iterable, Mapping

VERSION = 1


def show(options: Namespace, data: Mapping[str, object], lines: Iterable[str]) -> None:
    print(json.dumps({"version": VERSION, **data}, indent=2) if options.json else "\n".join(lines))
