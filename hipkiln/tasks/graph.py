"""Turn the selected goals into doit tasks."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

from doit.task import Task

from hipkiln import project
from hipkiln.build import dispatch
from hipkiln.layout import DISPATCH_FOLDER
from hipkiln.project import Project
from hipkiln.tasks import selection
from hipkiln.tasks.compile import Compilation
from hipkiln.tasks.invocation import Invocation
from hipkiln.tasks.reporter import make_task, say


class Verb(NamedTuple):
    depth: int  # how many of arch, kernel and candidate may follow it
    doc: str


VERBS = {
    "compile": Verb(3, "Build every variant and write the hash manifests: compile[:arch[:kernel[:variant]]]"),
    "dispatch": Verb(0, "Generate dispatch/ from the predicates; needs no compiler"),
}


def tasks(root: Path, call: Invocation) -> list[Task]:
    loaded = project.load(root, check_sources=call.runs and set(call.names) != {"dispatch"}, remember=call.runs)
    depths = {name: verb.depth for name, verb in VERBS.items()}
    ours = [name for name in call.names if not call.has_other_tasks or name.partition(":")[0] in VERBS]
    goals = [goal for name in ours for goal in selection.match(name, depths, loaded.plan)]
    # The project's own tasks may depend on any of ours.
    exact = call.runs and bool(ours) and len(ours) == len(call.names)
    if not exact:
        goals = [goal for verb, depth in depths.items() for goal in selection.goals(verb, depth, loaded.plan)]
    compilation = Compilation(loaded, call.runs, always=bool(call.options.get("always")))
    compiles = [goal for goal in goals if goal.verb == "compile"]
    if exact:
        compilation.prepare(compiles)
    steps = {
        (name := f"compile:{unit.name}"): make_task(
            name, partial(compilation.build, unit), uptodate=[not exact and compilation.freshness(unit)]
        )
        for unit in compilation.units(compiles, only_stale=exact)
    }
    made = dict(steps)
    for goal in goals:
        doc = None if goal.arch else VERBS[goal.verb].doc
        if goal.verb == "dispatch":
            made[goal.name] = make_task(goal.name, partial(_dispatch, loaded), is_goal=True, doc=doc)
        elif exact or not goal.candidate:
            below = [] if goal.candidate else compilation.task_names(goal, steps)
            made[goal.name] = make_task(
                goal.name, partial(compilation.finish, goal), is_goal=True, doc=doc, task_dep=below
            )
    if not call.runs:  # `doit list --all compile` follows these
        for task in made.values():
            if task.subtask_of and task.name not in steps:
                made[task.subtask_of].task_dep.append(task.name)
    return list(made.values())


def _dispatch(loaded: Project) -> None:
    if dispatch.write(loaded):
        say(f"dispatch: wrote {DISPATCH_FOLDER}/")
