"""Our tasks, and doit's console output without the lines that say nothing."""

import sys
from collections.abc import Callable
from typing import Any, TextIO

from doit.exceptions import TaskFailed
from doit.reporter import ExecutedOnlyReporter
from doit.task import Task

from hipkiln.errors import KilnError, describe


def make_task(name: str, action: Callable[[], object], *, is_goal: bool = False, **keys: Any) -> Task:
    """A goal sums up the work of other tasks, and speaks for itself."""

    def run() -> TaskFailed | None:
        try:
            action()
        except (KilnError, OSError) as error:
            return TaskFailed(describe(error))
        return None

    verb, _, rest = name.partition(":")
    # doit's capture swaps sys.stdout for the whole process, which threads cannot share.
    return Task(name, [run], subtask_of=verb if rest else None, io={"capture": False}, meta={"goal": is_goal}, **keys)


def quietly(question: Callable[[], bool]) -> Callable[[], bool]:
    """For doit to ask whether a task is up to date, where nothing may raise. The task will meet the error again."""

    def answer() -> bool:
        try:
            return question()
        except (KilnError, OSError):
            return False

    return answer


def say(text: str, stream: TextIO | None = None) -> None:
    """Print in one write, so that threads do not mix their lines."""
    print(text + "\n", end="", file=stream or sys.stdout, flush=True)


class Reporter(ExecutedOnlyReporter):  # type: ignore[misc]
    def execute_task(self, task: Any) -> None:
        if not _is_goal(task):
            super().execute_task(task)
            self.outstream.flush()

    def add_failure(self, task: Any, fail: Any) -> None:
        if _is_goal(task) and isinstance(fail, TaskFailed):
            self.write(f"{task.name} failed: {fail.message}\n")
        else:
            super().add_failure(task, fail)


def _is_goal(task: Any) -> bool:
    return bool(task.meta and task.meta.get("goal"))
