"""Passed checks in the cache, by the content of their jobs. Failures are not cached: their source lines can move."""

from collections.abc import Iterable
from typing import Any

import msgspec

from hipkiln.cache.local import Cache
from hipkiln.checks.correctness.answers import Answers
from hipkiln.codeobject.coverage import KernelCoverage
from hipkiln.core import code_version, files
from hipkiln.execution.gpus import Gpu
from hipkiln.execution.jobs import (
    BuiltKernel,
    CaseBits,
    CheckContent,
    CheckJob,
    CheckOutcome,
    CompiledReference,
    ErrorMap,
)
from hipkiln.results.model import Status
from hipkiln.results.reasons import Explanation


class CachedPass(msgspec.Struct, frozen=True):
    """An outcome that holds for as long as the project's Python gives the same answers."""

    status: Status  # a variant that is known to be bad passes by failing
    explanations: list[Explanation]
    counters: dict[str, int]
    error_map: ErrorMap | None
    answers: dict[str, str]  # the digest of each, by case
    bits: dict[str, CaseBits]
    compared: str | None  # the hash of the blob with the arrays that a `compare` function has accepted
    coverage: list[KernelCoverage] = []

    def to_outcome(self) -> CheckOutcome:
        return CheckOutcome(
            self.status,
            self.explanations,
            counters=self.counters,
            error_map=self.error_map,
            bits=self.bits,
            coverage=self.coverage,
        )


class PassCache:
    def __init__(self, cache: Cache, answers: Answers) -> None:
        self._cache = cache
        self._answers = answers

    def list_stored(self, key: str) -> list[CachedPass]:
        """Return the key's passes in the local cache, whether or not they still hold."""
        return msgspec.convert(list(self._cache.entries(key)), list[CachedPass])

    def choose_valid(self, job: CheckJob, passes: Iterable[CachedPass]) -> tuple[CachedPass, CheckOutcome] | None:
        """Return the first of the passes that still holds, with its outcome."""
        for cached in passes:
            today = self._answers.summarize_cases(job, cached.answers)
            if today is None or any(today[case].digest != digest for case, digest in cached.answers.items()):
                continue
            if not job.content.compare:
                return cached, cached.to_outcome()
            compared = self._cache.get_local(cached.compared) if cached.compared else None
            opened = self._answers.compare_again(job, compared) if compared else None
            if opened is not None:
                return cached, cached.to_outcome()._replace(opened_files=opened)
        return None

    def store(self, key: str, cached: CachedPass) -> None:
        """Add a pass to the local cache, or mark it as just used."""
        self._cache.add(key, msgspec.to_builtins(cached))

    def make_pass(self, outcome: CheckOutcome) -> CachedPass:
        """Return the outcome in the form that is cached, and store the arrays that it names."""
        if outcome.compared:
            self._cache.put(outcome.compared)
        return CachedPass(
            outcome.status,
            list(outcome.explanations),
            dict(outcome.counters),
            outcome.error_map,
            answers=dict(outcome.answers),
            bits=dict(outcome.bits),
            compared=files.sha256(outcome.compared) if outcome.compared else None,
            coverage=list(outcome.coverage),
        )


def make_key(content: CheckContent, gpu: Gpu | None) -> str:
    """Return a key that changes with anything that could change the outcome, but for the answers."""
    parts: dict[str, Any] = {**content._asdict(), "code": _describe_code(content.code)}
    if isinstance(reference := content.reference, CompiledReference):
        parts["reference"] = {**reference._asdict(), "code": _describe_code(reference.code)}
    return files.digest(["correctness", code_version.digest(), gpu and gpu.kind, msgspec.to_builtins(parts)])


def _describe_code(code: BuiltKernel) -> dict[str, Any]:
    objects = [(each.file, each.symbol, each.sha256, each.resources, each.constants) for each in code.artifacts]
    return {**code._asdict(), "artifacts": objects, "chip": code.chip.to_key()}
