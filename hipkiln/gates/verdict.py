"""From results to one verdict, and the table that shows it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from hipkiln.gates.checker import undeclared
from hipkiln.gates.results import BLOCKED, CALLS_PYTHON, FAILED, PASSED, Result
from hipkiln.project import Project

_SATISFIES = {"emulated": ("emulated", "hardware"), "hardware": ("hardware",)}


def missing(project: Project, results: Sequence[Result]) -> list[str]:
    """The evidence that the archs require of these results' kernels, and that there is not."""
    found: defaultdict[tuple[str, str, str], dict[str, None]] = defaultdict(dict)
    unbuilt = {r.arch for r in results if r.check == "compile" and r.status == BLOCKED}
    checks = [r for r in results if r.check == "correctness"]
    for result in checks:
        cell = project.plan[result.arch][result.kernel]
        arch = cell.arch
        if result.status == FAILED or result.detail == CALLS_PYTHON or (arch.optional and arch.name in unbuilt):
            continue
        for kind in arch.require:
            if kind == "speed" and cell.kernel.bench:
                found[arch.name, kind, "this release has no speed check"][result.kernel] = None
            if kind not in _SATISFIES or undeclared(cell.kernel):
                continue
            if kind == "emulated" and arch.optional and arch.chip.is_nvidia:
                continue
            if result.status == BLOCKED:
                found[arch.name, kind, result.detail][result.kernel] = None
            elif result.evidence not in _SATISFIES[kind]:
                found[arch.name, kind, f"run `doit gate:{arch.name}` on that GPU"][result.kernel] = None
    lines = [
        f"{arch} lacks {kind} evidence for {', '.join(kernels)}: {why}" for (arch, kind, why), kernels in found.items()
    ]
    archs = [project.spec.matrix.archs[name] for name in {result.arch for result in results}]
    # A project that asks for no more than static evidence has had its check when it has compiled.
    counted = checks if any(set(arch.require) - {"static"} for arch in archs) else [r for r in results if r.kernel]
    if not any(result.status != BLOCKED for result in counted):
        reasons = dict.fromkeys(result.detail for result in checks)
        lines.append(f"nothing was checked: {'; '.join(list(reasons)[:3]) or 'no kernel is built here'}")
    return lines


def table(results: Sequence[Result]) -> Iterator[str]:
    """A row for each kernel and a column for each arch. A cell has the worst of its variants."""
    cells: defaultdict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in results:
        cells[result.kernel or "(dispatch)", result.arch].append(result)
    archs, kernels = (list(dict.fromkeys(key[part] for key in cells)) for part in (1, 0))
    rows = [["", *archs], *([kernel, *(_cell(cells[kernel, arch]) for arch in archs)] for kernel in sorted(kernels))]
    widths = [max(len(row[column]) for row in rows) for column in range(len(archs) + 1)]
    yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _cell(results: Sequence[Result]) -> str:
    if any(result.status == FAILED for result in results):
        return "FAILED"
    checks = [result for result in results if result.check == "correctness" and result.detail != CALLS_PYTHON]
    if not checks:
        return "ok" if results and results[0].status == PASSED else "-"
    return checks[0].evidence if all(result.status == PASSED for result in checks) else BLOCKED
