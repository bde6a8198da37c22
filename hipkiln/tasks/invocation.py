"""What doit was asked to do. It does not tell a task creator, so this looks up the stack for its command."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Invocation(NamedTuple):
    runs: bool  # `doit run`, as opposed to `doit list` and the like
    names: Sequence[str]
    options: Mapping[str, Any]
    has_other_tasks: bool


def invocation() -> Invocation:
    frame: Any = sys._getframe()
    while frame:
        command: Any = frame.f_locals.get("self") if frame.f_code.co_name == "execute" else None
        if hasattr(command, "sel_tasks"):
            namespace = getattr(command.loader, "namespace", None) or {}
            others = any(
                (name.startswith("task_") and name != "task_hipkiln") or hasattr(value, "create_doit_tasks")
                for name, value in namespace.items()
            )
            return Invocation(command.execute_tasks, command.sel_tasks or (), frame.f_locals.get("params", {}), others)
        frame = frame.f_back
    return Invocation(True, (), {}, True)  # some other program is loading the tasks: it gets them all
