"""doit's console output, without the lines that say nothing."""

from typing import Any

from doit.exceptions import TaskFailed
from doit.reporter import ExecutedOnlyReporter


class Reporter(ExecutedOnlyReporter):  # type: ignore[misc]
    """A task with `meta["goal"]` sums up the work of others, and speaks for itself."""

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
