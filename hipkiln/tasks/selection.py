"""Which tasks the command line asks for. Creating only those keeps a run with nothing to do quick."""

import fnmatch
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from hipkiln import targets
from hipkiln.errors import KilnError, suggest
from hipkiln.plan.model import Plan


class Invocation(NamedTuple):
    runs: bool  # `doit run`, as opposed to `doit list` and the like
    names: Sequence[str]
    options: Mapping[str, Any]
    has_other_tasks: bool


class Goal(NamedTuple):
    """A task that can be asked for: a verb, narrowed by up to three names."""

    verb: str
    arch: str | None = None
    kernel: str | None = None
    candidate: str | None = None

    @property
    def name(self) -> str:
        return ":".join(part for part in self if part)

    def covers(self, other: "Goal") -> bool:
        return all(mine in (None, theirs) for mine, theirs in zip(self, other, strict=True))


def invocation() -> Invocation | None:
    """doit does not tell a task creator what was selected, so this looks up the stack for the running command."""
    frame: Any = sys._getframe()
    while frame:
        command = frame.f_locals.get("self")
        if frame.f_code.co_name == "execute" and hasattr(command, "sel_tasks"):
            namespace = getattr(command.loader, "namespace", None) or {}
            others = any(
                (name.startswith("task_") and name != "task_hipkiln") or hasattr(value, "create_doit_tasks")
                for name, value in namespace.items()
            )
            return Invocation(command.execute_tasks, command.sel_tasks or (), frame.f_locals.get("params", {}), others)
        frame = frame.f_back
    return None


def goals(verb: str, depth: int, plan: Plan, arch: str | None = None) -> Iterator[Goal]:
    """Every goal of a verb that takes up to `depth` names, the wider before the narrower."""
    yield Goal(verb)
    for name, cells in plan.items() if depth else ():
        if arch in (None, name):
            yield Goal(verb, name)
            for kernel, cell in cells.items() if depth > 1 else ():
                if not cell.excluded:
                    yield Goal(verb, name, kernel)
                    if depth > 2:
                        yield from (Goal(verb, name, kernel, c.name) for c in cell.candidates if c.launches)


def match(name: str, depths: Mapping[str, int], plan: Plan) -> list[Goal]:
    """The goals that a name or a glob selects. Raises KilnError if there are none."""
    if name in depths:
        return [Goal(name)]
    verb, _, rest = name.partition(":")
    if verb in depths and depths[verb] and rest in plan:
        return [Goal(verb, rest)]
    known = {goal.name: goal for verb, depth in depths.items() for goal in goals(verb, depth, plan)}
    found: list[Goal] = []
    for other in fnmatch.filter(known, name) if "*" in name else [name] if name in known else []:
        if not found or not found[-1].covers(known[other]):
            found.append(known[other])
    if found:
        return found
    arch, _, kernel = rest.rpartition(":")
    if cell := plan.get(arch, {}).get(kernel):
        advice = f": {kernel} does not exist on {arch}, because {cell.excluded}" if cell.excluded else ""
    elif rest.split(":")[0] not in {targets.split(arch)[0] for arch in plan} and verb in depths:
        advice = suggest(f"{verb}:{rest.split(':')[0]}", [f"{verb}:{arch}" for arch in plan])
        advice += f". The matrix has {', '.join(plan)}"
    else:
        advice = ""
    raise KilnError(f"no task matches '{name}'{advice or suggest(name, known)}")
