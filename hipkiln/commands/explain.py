"""Say which source and route a kernel gets on an arch, why not the others, and what will be rebuilt."""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from hipkiln import project, targets
from hipkiln.build.builder import Builder, Unit
from hipkiln.errors import KilnError, suggest
from hipkiln.evidence import levels
from hipkiln.plan import planner
from hipkiln.plan.model import Candidate, Cell, Launch
from hipkiln.project import Project
from hipkiln.runtime import tuned
from hipkiln.runtime.tuned import Winners
from hipkiln.spec.load import find_root


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("arch")
    parser.add_argument("kernel")
    parser.add_argument("scalars", nargs="*", metavar="NAME=VALUE", help="a call whose route to show")


def run(options: argparse.Namespace) -> int:
    loaded = project.load(find_root(Path.cwd()))
    cell = _cell(loaded, options.arch, options.kernel)
    print("\n".join(_lines(loaded, cell, _scalars(cell, options.scalars))))
    return 0


def _cell(loaded: Project, target: str, kernel: str) -> Cell:
    try:
        arch = targets.best_match(target, {name: arch.covers for name, arch in loaded.spec.matrix.archs.items()})
    except ValueError as error:
        raise KilnError(str(error)) from None
    if arch is None:
        raise KilnError(f"the matrix has no arch for {target!r}{suggest(target, loaded.plan)}")
    if kernel not in loaded.plan[arch]:
        raise KilnError(f"no kernel is named {kernel!r}{suggest(kernel, loaded.plan[arch])}")
    return loaded.plan[arch][kernel]


def _scalars(cell: Cell, words: Sequence[str]) -> dict[str, float]:
    known = planner.scalar_domains(cell.kernel)
    found: dict[str, float] = {}
    for word in words:
        name, _, text = word.partition("=")
        if name not in known:
            raise KilnError(f"{cell.kernel.name} has no scalar {name!r}{suggest(name, known)}")
        try:
            found[name] = float(text) if known[name].real else int(text, 0)
        except ValueError:
            raise KilnError(f"cannot read {word!r}: write it like {name}=64") from None
    return found


def _lines(loaded: Project, cell: Cell, scalars: Mapping[str, float]) -> Iterator[str]:
    yield f"{cell.kernel.name} on {cell.arch.name} ({cell.kernel.place})"
    if cell.excluded:
        yield f"  does not exist here: {cell.excluded}"
        return
    if cell.assume:
        yield f"  assumes {cell.assume}"
    records = levels.winners(loaded.baselines, cell)
    yield "\nRoutes, the first that applies:"
    yield from (f"  {line}" for line in levels.described(records))
    yield from (
        f"  {route.name}: {f'if {route.condition}' if route.condition else 'any shape'}" for route in cell.routes
    )
    if scalars:
        yield f"\nThis call: {_taken(cell, records, scalars)}"
    others = {name: f"not built, because {reason}" for name, reason in cell.skipped.items()}
    routed = levels.routed(loaded.baselines, cell)
    for candidate in cell.candidates:
        if candidate not in routed:
            reason = candidate.unrouted or "earlier routes take every shape that it could"
            others[candidate.name] = f"built but not routed, because {reason}"
    if others:
        yield "\nOther variants:"
        yield from (f"  {name}: {reason}" for name, reason in others.items())
    builder = Builder(loaded, may_install=False)
    for candidate in cell.candidates:
        yield f"\n{candidate.name}:"
        for launch in candidate.launches:
            yield from _source(loaded, cell, launch)
        yield f"  {_state(builder, cell, candidate)}"


def _taken(cell: Cell, records: Winners, scalars: Mapping[str, float]) -> str:
    if cell.assume and cell.assume.fold(scalars).constant is False:
        return f"no route, because the kernel assumes {cell.assume}"
    if unknown := {name for rows in records.values() for _, box in rows for name in box} - scalars.keys():
        return f"it depends on {', '.join(sorted(unknown))}"
    answers = []
    for device, _ in records:
        name = tuned.winner(records, device, scalars)[0]
        if winner := next((candidate for candidate in cell.candidates if candidate.name == name), None):
            left = winner.when and winner.when.fold(scalars)
            if left is None or left.names or left.constant:
                answers.append(f"{name}, as tuned on {device}" + f", if {left}" * bool(left and left.names))
    return "; ".join(answers) or _listed(cell, scalars)


def _listed(cell: Cell, scalars: Mapping[str, float]) -> str:
    for route in cell.routes:
        left = route.condition and route.condition.fold(scalars)
        if left and left.names:
            return f"it depends on {', '.join(sorted(left.names))}"
        if left is None or left.constant:
            return route.name
    return "no route"


def _source(loaded: Project, cell: Cell, launch: Launch) -> Iterator[str]:
    if launch.step.code is not None:
        yield "  source  made by its generator"
    else:
        chosen = loaded.sources.resolve(cell.arch, launch.step)
        choices = loaded.sources.choices(cell.arch, launch.step)
        index = choices.index(str(chosen))
        absent = [Path(path).name for path in choices[:index] if path.endswith(".j2") == str(chosen).endswith(".j2")]
        beaten = [Path(path).name for path in choices[index + 1 :] if (loaded.root / path).is_file()]
        yield f"  source  {chosen}"
        if not launch.step.resolve:
            yield "          chip and family tags are turned off"
        if absent:
            yield f"          there is no {', '.join(absent)}"
        if beaten:
            yield f"          it is more specific than {', '.join(beaten)}"
    if launch.flags:
        yield f"  flags   {' '.join(launch.flags)}"
    yield f"  object  build/{cell.arch.name}/{launch.file}"


def _state(builder: Builder, cell: Cell, candidate: Candidate) -> str:
    if candidate.variant.call:
        return f"calls {candidate.variant.call}"
    reason = builder.staleness(Unit(cell, candidate))
    return f"will be rebuilt: {reason}" if reason else "up to date"
