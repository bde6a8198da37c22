"""Turn the selected goals into doit tasks."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from doit.exceptions import InvalidCommand, TaskFailed
from doit.task import Task

from hipkiln import files, project
from hipkiln.build import dispatch
from hipkiln.build.sources import BUILD_FOLDER
from hipkiln.errors import KilnError, describe
from hipkiln.project import Project
from hipkiln.tasks import selection
from hipkiln.tasks.compile import Compilation
from hipkiln.tasks.selection import Goal, Invocation


class Verb(NamedTuple):
    depth: int  # how many of arch, kernel and candidate may follow it
    doc: str


VERBS = {
    "compile": Verb(3, "Build every variant and write the hash manifests: compile[:arch[:kernel[:variant]]]"),
    "dispatch": Verb(0, "Generate dispatch/ from the predicates; needs no compiler"),
}
_locks: dict[Path, Any] = {}


def tasks() -> Iterator[Task]:
    try:
        return iter(_tasks(Path.cwd(), selection.invocation() or Invocation(True, (), {}, True)))
    except (KilnError, OSError) as error:
        raise InvalidCommand(describe(error)) from None


def _tasks(root: Path, call: Invocation) -> list[Task]:
    if call.runs and root not in _locks:
        _locks[root] = files.lock(root / BUILD_FOLDER / ".lock", "Waiting for another run in this project")
    loaded = project.load(root, check_sources=call.runs and set(call.names) != {"dispatch"}, remember=call.runs)
    depths = {name: verb.depth for name, verb in VERBS.items()}
    ours = [name for name in call.names if not call.has_other_tasks or name.partition(":")[0] in VERBS]
    goals = [goal for name in ours for goal in selection.match(name, depths, loaded.plan)]
    # The project's own tasks may depend on any of ours.
    exact = call.runs and bool(ours) and len(ours) == len(call.names)
    if not exact:
        goals = [goal for verb, depth in depths.items() for goal in selection.goals(verb, depth, loaded.plan)]
    compilation = Compilation(loaded, call.runs, always=bool(call.options.get("always")))
    made: dict[str, Task] = {}
    if compiles := [goal for goal in goals if goal.verb == "compile"]:
        if exact:
            compilation.prepare(compiles)
        for unit in compilation.units(compiles, only_stale=exact):
            made[f"compile:{unit.name}"] = _task(
                Goal("compile", unit.cell.arch.name, unit.cell.kernel.name, unit.candidate.name),
                lambda unit=unit: compilation.build(unit),  # type: ignore[misc]
                uptodate=[False if exact else lambda unit=unit: compilation.is_current(unit)],
            )
    units = set(made)
    for goal in goals:
        if goal.verb == "dispatch":
            made[goal.name] = _goal(goal, lambda: _dispatch(loaded), [])
        elif exact or not goal.candidate:
            below = [] if goal.candidate else compilation.task_names(goal, units)
            made[goal.name] = _goal(goal, lambda goal=goal: compilation.finish(goal), below)  # type: ignore[misc]
    if not call.runs:  # `doit list --all compile` follows these
        for task in made.values():
            if task.subtask_of and task.name not in units:
                made[task.subtask_of].task_dep.append(task.name)
    return list(made.values())


def _dispatch(loaded: Project) -> None:
    if dispatch.write(loaded):
        print(f"dispatch: wrote {dispatch.FOLDER}/")


def _goal(goal: Goal, action: Callable[[], None], below: list[str]) -> Task:
    doc = None if goal.arch else VERBS[goal.verb].doc
    return _task(goal, action, task_dep=below, doc=doc, meta={"goal": True})


def _task(goal: Goal, action: Callable[[], None], **keys: Any) -> Task:
    def run() -> TaskFailed | None:
        try:
            action()
        except (KilnError, OSError) as error:
            return TaskFailed(describe(error))
        return None

    # doit's capture swaps sys.stdout for the whole process, which threads cannot share.
    return Task(goal.name, [run], subtask_of=goal.verb if goal.arch else None, io={"capture": False}, **keys)
