"""Take the project's lock, and answer from the receipts if they hold. Only otherwise is the rest imported."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import IO

from doit.exceptions import InvalidCommand
from doit.task import Task

from hipkiln import files
from hipkiln.build.receipts import Receipt, Receipts
from hipkiln.errors import KilnError, describe
from hipkiln.tasks.invocation import invocation
from hipkiln.tasks.reporter import make_task, say

_locks: dict[Path, IO[bytes]] = {}


def tasks() -> list[Task]:
    root, call = Path.cwd(), invocation()
    try:
        if call.runs and call.options.get("par_type") == "process" and call.options.get("num_process"):
            raise KilnError("these tasks share their state, so they need threads: leave out `-P process`")
        if call.runs and root not in _locks:
            _locks[root] = files.lock_project(root)
        if call.runs and not call.options.get("always") and (done := Receipts(root).holding(call.names)):
            return [make_task(name, partial(_done, name, found), is_goal=True) for name, found in done.items()]
        from hipkiln.tasks import graph

        return graph.tasks(root, call)
    except (KilnError, OSError) as error:
        raise InvalidCommand(describe(error)) from None


def _done(name: str, receipts: Sequence[tuple[str, Receipt]]) -> None:
    parts = [f"{sum(receipt.get('count', 0) for _, receipt in receipts)} up to date"]
    for arch, receipt in receipts:
        if reason := receipt.get("blocked"):
            say(f"{arch}: blocked: {reason}", sys.stderr)
            parts.append(f"{arch} blocked")
    if name != "dispatch":
        say(f"{name}: {', '.join(parts)}")
