"""Show what changed between two revisions: routes, resources, counters, disassembly and, on a GPU, time."""

import argparse
import difflib
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hipkiln.errors import KilnError, describe, suggest
from hipkiln.spec.load import find_root

if TYPE_CHECKING:
    from hipkiln.gates.hardware import Gpu
    from hipkiln.revisions.snapshot import Built, Names, Snapshot, Tried

GOOD, BAD, SKIP, ABORT = 0, 1, 125, 128  # as `git bisect run` reads them


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="REV")
    parser.add_argument("new", metavar="REV", nargs="?", help="the default is the working tree")
    parser.add_argument("--arch", action="append", default=[], help="may be repeated; the default is all")
    parser.add_argument("--kernel", action="append", default=[], help="may be repeated; the default is all")
    parser.add_argument("--lines", type=int, default=30, metavar="N", help="of disassembly for each variant (30)")
    parser.add_argument("--strict", action="store_true", help="count any change of code, launch or route as bad")
    parser.epilog = "Exit status: 0 no worse, 1 worse, 125 cannot be built or is inconclusive, 128 a wrong call."


def run(options: argparse.Namespace) -> int:
    from hipkiln.gates import hardware, speed
    from hipkiln.revisions import git, worker

    try:
        root = find_root(Path.cwd())
        commits = [name and git.commit(root, name) for name in (options.old, options.new)]
        gpus, budget = hardware.find(), speed.budget()
    except KilnError as error:
        print(error, file=sys.stderr)
        return ABORT
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        roots, snapshots = [], []
        for name, commit, folder in zip((options.old, options.new), commits, (first, second), strict=True):
            try:
                roots.append(git.export(root, commit, Path(folder)))
                snapshots.append(snapshot := worker.call(roots[-1], "build", options.arch, options.kernel))
                if snapshot.unbuilt:
                    raise KilnError("\n".join(f"{unit}: {why}" for unit, why in [*snapshot.unbuilt.items()][:3]))
            except (KilnError, OSError) as error:
                print(f"{name or 'The working tree'} cannot be built:\n{describe(error)}", file=sys.stderr)
                return SKIP
        for part, wanted in enumerate((options.arch, options.kernel)):
            known = {cell[part] for snapshot in snapshots for cell in snapshot.routes}
            others = {name for snapshot in snapshots for name in snapshot.names[part]}
            for name in sorted(set(wanted) - known):
                print(f"neither revision builds {name!r} here{suggest(name, others - {name})}", file=sys.stderr)
                return ABORT
        try:
            return _Report(roots, snapshots, gpus, budget, options.lines).show(options.strict)
        except KilnError as error:
            print(error, file=sys.stderr)
            return SKIP


class _Report:
    def __init__(
        self, roots: Sequence[Path], snapshots: Sequence["Snapshot"], gpus: Sequence["Gpu"], budget: int, lines: int
    ) -> None:
        self._roots = roots
        self._old, self._new = snapshots
        self._gpus = gpus
        self._budget = budget
        self._lines = lines
        self._worse: list[str] = []
        self._is_undecided = False

    def show(self, is_strict: bool) -> int:
        from hipkiln.revisions import worker

        old, new = self._old, self._new
        every = dict.fromkeys([*old.built, *new.built])
        recoded = {n: diff for n in every if (diff := _code_change(old.built.get(n), new.built.get(n))) is not None}
        relaunched = {n for n in every if n not in recoded and old.built[n].row.launch != new.built[n].row.launch}
        changed = [names for names in every if names in recoded or names in relaunched]
        rerouted = [cell for cell in {**old.routes, **new.routes} if old.routes.get(cell) != new.routes.get(cell)]
        cells = list(dict.fromkeys([*rerouted, *(names[:2] for names in changed)]))
        both = [cell for cell in cells if cell in old.routes and cell in new.routes]
        tried = [worker.call(root, "run", set(changed), both, self._gpus) for root in self._roots if cells]
        times = self._times(*tried) if tried else {}
        for cell in cells:
            print(f"\n{cell[1]} on {cell[0]}")
            if cell in rerouted:
                for word, snapshot in (("was", old), ("now", new)):
                    print(f"  routes {word}: {'; '.join(snapshot.routes.get(cell, ['none']))}")
            for names in changed:
                if names[:2] == cell:
                    print("\n".join(f"  {line}" for line in self._unit(names, recoded.get(names), *tried)))
            for line in times.get(cell, ()):
                print(f"  {line}")
        archs = dict.fromkeys(arch for snapshot in (old, new) for arch, _ in snapshot.routes)
        print(end="\n" * bool(cells))
        for arch, why in {**old.skipped, **new.skipped}.items():
            print(f"{arch} was not compared: {why}")
        if same := [arch for arch in archs if not any(names[0] == arch for names in recoded)]:
            print(f"No machine code changed on these archs: {', '.join(same)}")
        if cells:
            print(
                f"Worse: {', '.join(dict.fromkeys(self._worse))}"
                if self._worse
                else "Nothing that was measured is worse"
            )
        if self._worse or (is_strict and cells):
            return BAD
        return SKIP if self._is_undecided or not archs else GOOD

    def _unit(self, names: "Names", diff: Sequence[str] | None, old: "Tried", new: "Tried") -> Iterator[str]:
        from hipkiln.gates import resources

        before, after = old.rows.get(names), new.rows.get(names)
        what = "removed" if not after else "added" if not before else "another launch" if diff is None else "other code"
        yield f"{names[2]}: {what}"
        if fault := new.faults.get(names):
            yield f"  {fault}{', as before' * (names in old.faults)}"
            self._worse += [":".join(names)] * (names not in old.faults)
        if before and after:
            values = {
                k: v for k, v in before.values.items() if before.cases == after.cases or k not in resources.COUNTERS
            }
            for change in resources.changes(values, after.values, self._new.built[names].waivers):
                yield f"  {change}{'  <- worse' * change.fails}"
                self._worse += [":".join(names)] * change.fails
            if before.cases and after.cases and before.cases != after.cases:
                yield "  its counters are not comparable, because its cases have changed"
        shown = (diff or [])[: max(self._lines, 0)]
        yield from (f"    {line}" for line in shown)
        if more := len(diff or []) - len(shown):
            yield f"    ... {more} more lines of disassembly (--lines)"

    def _times(self, old: "Tried", new: "Tried") -> dict[tuple[str, str], list[str]]:
        from hipkiln.gates import speed
        from hipkiln.timing import statistics, stopwatch

        found: dict[tuple[str, str], list[str]] = {}
        pairs = {
            key: (entrant, other)
            for key, entrant in new.entrants.items()
            if (other := old.entrants.get(key)) and speed.digest(other.recipe) != speed.digest(entrant.recipe)
            if (*key[:2], entrant.name) not in new.faults and (*key[:2], other.name) not in old.faults
        }
        for (arch, kernel, shape), (after, before) in pairs.items():
            trial = stopwatch.Trial(comparison := statistics.Comparison(len(pairs), self._budget), after, before)
            with stopwatch.started(self._roots[1], new.gpus[arch]) as watch:
                watch.prepare([after])
                watch.prepare([before], self._roots[0])
                watch.decide([trial])
            times = " -> ".join(f"{statistics.middle(samples):.2f}" for samples in (comparison.old, comparison.new))
            line = f"time on {new.gpus[arch].product} at {shape}: {times} us, {comparison.verdict}, {comparison.change}"
            found.setdefault((arch, kernel), []).append(line)
            self._worse += [f"{arch}:{kernel}"] * (comparison.verdict == statistics.SLOWER)
            self._is_undecided |= comparison.verdict == statistics.UNDECIDED
        return found


def _code_change(old: "Built | None", new: "Built | None") -> list[str] | None:
    """The difference in their disassembly. None if the machine code is the same, though the files may not be."""
    from hipkiln.toolchains import listing

    if not old or not new:
        return []
    if [(mark, code[1]) for mark, code in zip(old.row.objects, old.code, strict=True)] == [
        (mark, code[1]) for mark, code in zip(new.row.objects, new.code, strict=True)
    ]:
        return None
    loaded = [[(Path(file).read_bytes(), symbol) for file, symbol in built.code] for built in (old, new)]
    before, after = ([line for launch in own for line in listing.instructions(*launch)] for own in loaded)
    old_data, new_data = ([listing.constant_data(*launch) for launch in own] for own in loaded)
    if before == after and old.row.values == new.row.values and old_data == new_data:
        return None
    return list(difflib.unified_diff(before, after, n=1, lineterm=""))[2:]
