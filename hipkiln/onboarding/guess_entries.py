"""Probe the kernels that `init` has found, each in a worker process, so that a crash or a hang costs one entry."""

import importlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from hipkiln.chips import catalogue
from hipkiln.codeobject import symbols
from hipkiln.core import files, settings, targets
from hipkiln.core.dtypes import DTYPES
from hipkiln.core.fork_server import ForkServer
from hipkiln.core.processes import WorkerFailed
from hipkiln.errors import KilnError
from hipkiln.onboarding import probe_compiler
from hipkiln.onboarding.arguments import InferredArg
from hipkiln.onboarding.entries import ManifestEntry, name_variants
from hipkiln.onboarding.functions import GlobalFunction
from hipkiln.onboarding.guessing import hints, kernel, references, scalars
from hipkiln.onboarding.guessing.model import Build, Guess, Parameter, Scalars, Subject, Variant
from hipkiln.onboarding.probe_compiler import ProbeCompiler, ProgressCounter
from hipkiln.onboarding.scan_sources import ScannedFile


class _Task(NamedTuple):
    subject: Subject
    scalars: Scalars | None = None  # that it must have


def add_guesses(
    root: Path,
    compiler: ProbeCompiler,
    entries: Sequence[ManifestEntry],
    scanned: Sequence[ScannedFile],
    archs: Sequence[str],
    count_progress: ProgressCounter,
) -> list[ManifestEntry]:
    """Return the entries, each with its guess or the reason why probing gave none. `archs` are the matrix's."""
    host_code = [file.code for file in scanned if "<<<" in file.code or "hipLaunchKernelGGL" in file.code]
    made = [_make_subject(root, compiler, entry, host_code, archs) for entry in entries]
    subjects = [subject for subject in made if subject]
    workers = ForkServer(_preload)
    seconds = settings.current().check_timeout

    def probe(task: _Task) -> Guess | str:
        try:
            return workers.call(kernel.probe, *task, seconds=seconds, leaves_clean=lambda result: True)
        except WorkerFailed as error:
            return str(error)

    def probe_all(tasks: Sequence[_Task], title: str) -> dict[str, Guess | str]:
        results = probe_compiler.map_with_progress(probe, tasks, title, count_progress) if tasks else []
        return {task.subject.name: result for task, result in zip(tasks, results, strict=True)}

    tasks = [_Task(subject) for subject in subjects]
    results = probe_all(tasks, "Kernels to probe on the emulator")
    tasks = _list_unequal_twins(subjects, _select_guesses(results))
    results |= _select_guesses(probe_all(tasks, "Kernels to probe again, at the sizes that their twins need"))
    results |= references.add_references(subjects, _select_guesses(results), archs)
    return [entry._replace(guess=results.get(entry.name, "")) for entry in entries]


def _preload() -> None:
    importlib.import_module("hipkiln.emulator.library").load()


def _select_guesses(results: Mapping[str, Guess | str]) -> dict[str, Guess]:
    return {name: result for name, result in results.items() if not isinstance(result, str)}


def _list_unequal_twins(subjects: Sequence[Subject], guesses: Mapping[str, Guess]) -> list[_Task]:
    """Return the kernels whose twins have needed other scalars. Twins can be compared only on the same case."""
    tasks = []
    for twins in references.group_twins(subjects, guesses):
        first = scalars.choose_first(twins[0].parameters)
        cases = [guesses[subject.name].scalars for subject in twins]
        common = {
            name: max((case[name] for case in cases if case[name] != value), default=value)
            for name, value in first.items()
        }
        tasks += [_Task(subject, common) for subject, case in zip(twins, cases, strict=True) if case != common]
    return tasks


def _make_subject(
    root: Path, compiler: ProbeCompiler, entry: ManifestEntry, host_code: Sequence[str], archs: Sequence[str]
) -> Subject | None:
    """Return what a worker needs to probe a kernel, or None if it lacks `args` or code that the emulator runs."""
    base = entry.variants[-1]
    if base.args is None or any(arg.dtype is None for arg in base.args):
        return None
    integers = _list_integer_names(base.args)
    variants = []
    for name, function in reversed(name_variants(entry).items()):
        text = (files.read(root / function.file.path) or b"").decode("utf-8-sig", "replace")
        builds = _list_builds(compiler, function)
        if emulated := [build for build in builds if _is_emulated(build.arch)]:
            found = hints.read_hints(function.name, text, function.file.code, host_code, integers)
            max_block = min([found.max_block, *(build.max_block for build in builds if build not in emulated)])
            variants.append(Variant(name, emulated, found._replace(max_block=max_block)))
    if not variants:
        return None
    variants.sort(key=lambda variant: variant.builds[0].arch not in archs)
    return Subject(entry.name, base.name, [_make_parameter(arg) for arg in base.args], variants)


def _list_integer_names(args: Sequence[InferredArg]) -> list[str]:
    """Return the name of each of the function's parameters, or "" for one that is not a plain integer."""
    names = {}
    for arg in args:
        if not arg.variable:
            is_integer = not arg.is_pointer and not arg.path and DTYPES[str(arg.dtype)].kind != "float"
            names[arg.path[0] if arg.path else arg.name] = arg.name if is_integer else ""
    return list(names.values())


def _make_parameter(arg: InferredArg) -> Parameter:
    is_named_field = arg.path and arg.path[-1] not in "xyzw" and not arg.path[-1].isdigit()
    return Parameter(
        name=arg.name,
        label=arg.path[-1] if is_named_field else arg.name,
        dtype=str(arg.dtype),
        offset=arg.offset,
        is_array=arg.is_pointer,
        is_const=not arg.is_written,
        is_table=arg.is_pointer_table,
        variable=arg.symbol,
        length=arg.length,
    )


def _is_emulated(arch: str) -> bool:
    chip = catalogue.find_relative(targets.split(arch)[0])
    return bool(chip and chip.isa_generation)


def _list_builds(compiler: ProbeCompiler, function: GlobalFunction) -> list[Build]:
    """Return the function's code for each arch where it has a body."""
    builds = []
    for arch, compiled in compiler.list_objects(function.file.path):
        try:
            info = symbols.find(function.symbol, compiled.record.kernels, compiler.find_toolchain(arch).demangler)
        except KilnError:
            continue
        if not info.is_empty:
            builds.append(Build(arch, info.wave_size, info.max_block, info.symbol, compiled.data))
    return builds
