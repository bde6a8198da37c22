"""A user's project, read and planned."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hipkiln.build.sources import BUILD_FOLDER, Sources
from hipkiln.errors import Problems
from hipkiln.plan import planner
from hipkiln.plan.model import Plan
from hipkiln.spec.load import Loader
from hipkiln.spec.model import MATRIX_FILE, Spec

STATE_FOLDER = f"{BUILD_FOLDER}/.state"


@dataclass(frozen=True)
class Project:
    root: Path
    spec: Spec
    plan: Plan
    sources: Sources

    @cached_property
    def build(self) -> Path:
        return self.root / BUILD_FOLDER

    @cached_property
    def state(self) -> Path:
        return self.root / STATE_FOLDER


def load(root: Path, *, check_sources: bool = True, remember: bool = False) -> Project:
    """Raises KilnError with every fault in the input. `remember` writes to build/, so it needs the project's lock."""
    problems = Problems()
    loader = Loader(root, root / STATE_FOLDER)
    spec = loader.load(problems)
    # A faulty predicate is false everywhere, which would show as holes that are not there.
    plan = {} if problems.any_in(MATRIX_FILE) else planner.plan(spec, problems)
    sources = Sources(root)
    if check_sources:
        sources.check(plan, problems)
    problems.raise_any()
    if remember:
        loader.remember()
    return Project(root, spec, plan, sources)
