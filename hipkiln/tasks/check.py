"""The `check` and `gate` tasks."""

import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from hipkiln import files
from hipkiln.build import dispatch
from hipkiln.build.builder import Unit
from hipkiln.errors import KilnError
from hipkiln.gates import results, verdict
from hipkiln.gates.checker import Checker
from hipkiln.gates.results import BLOCKED, FAILED, PASSED, Result
from hipkiln.layout import DISPATCH_FOLDER
from hipkiln.targets import module_name
from hipkiln.tasks.compile import Compilation
from hipkiln.tasks.reporter import say
from hipkiln.tasks.selection import Goal


class Checking:
    def __init__(self, compilation: Compilation, always: bool) -> None:
        self._compilation = compilation
        self._project = compilation.project
        self._always = always
        self._results: dict[str, Result | None] = {}
        self._reported: defaultdict[str, dict[tuple[str, ...], Result]] = defaultdict(dict)
        self._lock = threading.RLock()

    @cached_property
    def checker(self) -> Checker:
        checker = Checker(self._compilation.builder)
        for gpu in checker.gpus:
            if gpu.imitation:
                say(f"warning: {gpu.imitation}. It is not used for evidence", sys.stderr)
        return checker

    def is_done(self, unit: Unit) -> bool:
        """Whether it has a result without running. Ask only when its objects are built."""
        with self._lock:
            if unit.name not in self._results:
                kept = self.checker.kept(unit)
                self._results[unit.name] = None if self._always and kept and kept.status == PASSED else kept
            return self._results[unit.name] is not None

    def check(self, unit: Unit) -> None:
        if not self.is_done(unit):
            try:
                self._results[unit.name] = self.checker.run(unit)
            except (KilnError, OSError) as error:  # raised, it would keep the verdict from being written
                names = unit.cell.arch.name, unit.cell.kernel.name, unit.candidate.name
                self._results[unit.name] = Result(*names, "correctness", "emulated", BLOCKED, str(error))

    def finish(self, goal: Goal) -> None:
        """Write the results and show them. Raises KilnError with the verdict if it is a failure."""
        self._compilation.record(goal)
        found = [result for unit in self._units(goal) for result in self._of_unit(unit)]
        if goal.verb == "gate":
            found += self._of_dispatch(goal)
        missing = verdict.missing(self._project, found)
        with self._lock:
            # With several goals in one run, the files hold the results of them all.
            reported = self._reported[goal.verb]
            reported.update({result[:4]: result for result in found})
            whole = list(reported.values())
            for suffix, write in (("json", results.as_json), ("xml", results.as_junit)):
                data = write(whole, verdict.missing(self._project, whole))
                files.write(self._project.build / f"{goal.verb}.{suffix}", data)
            self._compilation.report(goal)
            say("\n".join([*_failures(found), "", *verdict.table(found), "", *missing]))
        counts = Counter(f"{r.status} ({r.evidence})" for r in found if r.check == "correctness" and r.status == PASSED)
        counts += Counter(
            r.status for r in found if r.status == FAILED or (r.status, r.check) == (BLOCKED, "correctness")
        )
        summary = ", ".join(f"{count} {word}" for word, count in counts.items()) or "nothing to run"
        if missing or FAILED in counts:
            raise KilnError(summary + "; evidence is missing" * bool(missing))
        say(f"{goal.name}: {summary}")

    def _units(self, goal: Goal) -> Iterator[Unit]:
        for arch in self._compilation.archs(goal):
            for cell in self._project.plan[arch.name].values():
                if goal.kernel in (None, cell.kernel.name):
                    yield from (Unit(cell, c) for c in cell.candidates if goal.candidate in (None, c.name))

    def _of_unit(self, unit: Unit) -> Iterator[Result]:
        arch, builder = unit.cell.arch, self._compilation.builder
        if unit.candidate.launches:
            if refusal := self._compilation.refusal(arch):
                status, detail = BLOCKED if arch.optional else FAILED, refusal
            else:
                status, detail = (FAILED, why) if (why := builder.staleness(unit)) else (PASSED, "")
            yield Result(arch.name, unit.cell.kernel.name, unit.candidate.name, "compile", "static", status, detail)
        self.check(unit)
        if result := self._results[unit.name]:
            yield result

    def _of_dispatch(self, goal: Goal) -> Iterator[Result]:
        stale = {path.name for path in dispatch.differences(self._project, dispatch.generate(self._project))}
        tables = {arch: f"{module_name(arch)}.py" for arch in self._project.plan}
        for arch in self._compilation.archs(goal):
            names = sorted(stale - {*tables.values()} | stale & {tables[arch.name]})
            detail = f"{DISPATCH_FOLDER}/ is out of date: run `doit dispatch` and commit the result" * bool(names)
            yield Result(arch.name, "", "", "dispatch", "static", FAILED if names else PASSED, detail)


def _failures(found: Sequence[Result]) -> Iterator[str]:
    """Each once, with the archs that it is the same on. The compiler's messages have been shown already."""
    groups: defaultdict[tuple[str, ...], list[Result]] = defaultdict(list)
    for result in found:
        if result.status == FAILED and result.check != "compile":
            groups[result.kernel, result.variant, result.evidence, result.detail.replace(result.arch, "")].append(
                result
            )
    for first, *others in groups.values():
        subject = f"{first.kernel}:{first.variant}" if first.kernel else first.check
        yield f"\nFAILED {subject} on {', '.join(r.arch for r in (first, *others))} ({first.evidence})"
        yield from (f"  {line}" for line in first.detail.splitlines())
