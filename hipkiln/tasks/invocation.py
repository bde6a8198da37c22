"""What doit was asked to do. It does not tell a task creator, so this looks up the stack for its command."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, NamedTuple


class Invocation(NamedTuple):
    command: str  # run, list, clean and so on. Empty if some other program is loading the tasks
    runs: bool
    names: Sequence[str]
    options: Mapping[str, Any]
    has_other_tasks: bool
    is_default: bool = False  # no task was named, so `names` are the default ones


def invocation() -> Invocation:
    if not (found := _executing()):
        return Invocation("", True, (), {}, True)  # it gets them all
    command, options = found["self"], found.get("params", {})
    namespace = getattr(command.loader, "namespace", None) or {}
    others = any(
        (name.startswith("task_") and name != "task_hipkiln") or hasattr(value, "create_doit_tasks")
        for name, value in namespace.items()
    )
    names, is_default = command.sel_tasks or (), not found.get("args")
    return Invocation(command.get_name(), command.execute_tasks, names, options, others, is_default)


def when_loaded(amend: Callable[[list[Any]], None]) -> None:
    """Have `amend` called with the list of all tasks, the project's own included, before doit uses it."""
    command = _executing()["self"]
    execute = command._execute

    @wraps(execute)
    def amended(**options: Any) -> Any:
        amend(command.task_list)
        return execute(**options)

    command._execute = amended


def _executing() -> Mapping[str, Any]:
    """The local variables of the command's `execute`."""
    frame: Any = sys._getframe()
    while frame:
        if frame.f_code.co_name == "execute" and hasattr(frame.f_locals.get("self"), "sel_tasks"):
            return dict(frame.f_locals)
        frame = frame.f_back
    return {}
