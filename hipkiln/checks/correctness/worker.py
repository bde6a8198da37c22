"""Run a job's cases and judge them. This runs in a worker of its own."""

import itertools
import os
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from hipkiln import devices
from hipkiln.baselines.rows import Sketch
from hipkiln.checks.correctness import call_variant, compare_function, matrix_layouts, reference
from hipkiln.checks.correctness.compare_function import Comparison
from hipkiln.checks.correctness.failures import Failures
from hipkiln.checks.correctness.judge import Judge
from hipkiln.checks.correctness.package import DispatchedKernel, import_kernel
from hipkiln.checks.correctness.reference import Answer, Outputs
from hipkiln.checks.correctness.run_case import choose_checks, open_emulator, run_case
from hipkiln.checks.correctness.run_reference import (
    ReferenceFailed,
    ReferenceLauncher,
    compute_expected,
    open_reference,
)
from hipkiln.checks.correctness.sample_shapes import ShapeSampler
from hipkiln.core import usercode, words
from hipkiln.core.opened_files import OpenedFiles
from hipkiln.core.paths import BUILD_FOLDER
from hipkiln.devices.emulated import Emulated
from hipkiln.errors import DeviceError, KernelFault, KilnError
from hipkiln.execution.cases import Case
from hipkiln.execution.jobs import AnswerRequest, CaseBits, CheckJob, CheckOutcome
from hipkiln.results.model import Status, classify_error
from hipkiln.results.reasons import Explanation, Reason
from hipkiln.runtime.routes import NoRoute

_SECONDS_AFTER_FAULT = 10  # for the further cases; each may take long to reach the same fault, as an endless loop does


class _JudgedCase(NamedTuple):
    request: AnswerRequest
    answer: Answer
    expected: Outputs

    @property
    def size(self) -> int:
        values = (*self.answer.inputs.values(), *self.expected.values())
        return sum(np.size(value) for value in values if hasattr(value, "size"))


def run_jobs(jobs: Sequence[CheckJob], seconds: float) -> list[CheckOutcome]:
    """Run the jobs in order, until the seconds are over or one does not pass, which may have spoilt the device."""
    opened = OpenedFiles() if any(job.content.compare for job in jobs) else None
    usercode.ignore_bytecode()
    deadline = time.monotonic() + seconds
    outcomes = []
    for job in jobs:
        outcome = _run_job(job)
        if opened and job.content.compare:
            outcome = outcome._replace(opened_files=_list_project_files(opened, job))
        outcomes.append(outcome)
        if outcome.status != Status.PASSED or time.monotonic() > deadline:
            break
    return outcomes


def compare_again(job: CheckJob, compared: bytes) -> list[str] | None:
    """Return the project's files that the job's `compare` function read, or None if it now refuses these outputs."""
    opened = OpenedFiles()
    usercode.ignore_bytecode()
    requests = {str(request.case): request for request in job.requests}
    judge = Judge(job)
    with np.errstate(all="ignore"):
        for case, outputs, expected in compare_function.unpack(compared):
            answer = reference.make_answer(requests[case], job.root)
            if judge.compare(requests[case], answer, outputs, expected):
                return None
    return None if any(judge.blind_spots.describe()) else _list_project_files(opened, job)


def _run_job(job: CheckJob) -> CheckOutcome:
    try:
        with np.errstate(all="ignore"), import_kernel(job) as kernel, open_reference(job) as compiled:
            return _JobRun(job, kernel, compiled).run()
    except ReferenceFailed as error:
        return CheckOutcome(Status.FAILED, [error.explanation], is_verdict=False)
    except KilnError as error:
        status, explanation = classify_error(error)
        return CheckOutcome(status, [explanation], is_verdict=status == Status.BLOCKED)
    except MemoryError:
        explanation = Reason.ERROR.explain(message="a case does not fit in this machine's memory: shrink it")
        return CheckOutcome(Status.FAILED, [explanation], is_verdict=False)


def _list_project_files(opened: OpenedFiles, job: CheckJob) -> list[str]:
    paths = {os.path.relpath(path, job.root) for path in opened.paths()}
    return sorted(
        path for path in paths if not path.startswith(("../", f"{BUILD_FOLDER}/")) and "-packages/" not in path
    )


class _JobRun:
    def __init__(self, job: CheckJob, kernel: DispatchedKernel, compiled: ReferenceLauncher | None) -> None:
        self._job = job
        self._content = job.content
        self._kernel = kernel
        self._judge = Judge(job)
        self._compiled = compiled
        self._device = devices.get(job.gpu) if job.gpu else open_emulator(job.content.code)
        self._failures = Failures()
        self._deadline = float("inf")  # until a launch has failed
        self._case_count = 0  # of those that were judged or have failed, without further draws
        self._smallest: _JudgedCase | None = None
        self._counters: Counter[str] = Counter()
        self._answers: dict[str, str] = {}
        self._sketches: dict[str, Sketch] = {}
        self._bits: dict[str, CaseBits] = {}
        self._comparisons: list[Comparison] = []
        self._samples: list[Explanation] = []
        self._has_run_on_host = False  # a `call` variant has been given NumPy arrays
        self._declined: call_variant.Declined | None = None

    def run(self) -> CheckOutcome:
        """Check every case, and return the job's outcome."""
        try:
            for request in self._job.requests:
                if request.case not in self._failures and time.monotonic() < self._deadline:
                    self._check_case(request)
        except KilnError:
            if not self._failures:  # what is known to be wrong matters more than what then stopped the check
                raise
        element_count, identical_count = self._judge.element_count, self._judge.identical_count
        if self._smallest and self._kernel.routes[self._content.candidate].scratch and not self._failures:
            self._check_own_scratch(self._smallest)
        if not self._failures and self._content.large_shapes:
            self._sample_shapes()
        if self._failures:
            return self._make_failure()
        if not element_count and self._content.reference:
            raise self._declined or KilnError(
                "nothing was compared: no case has an output element that its reference allows"
            )
        if problem := next(self._judge.blind_spots.describe(), None):
            return CheckOutcome(Status.FAILED, [Reason.CANNOT_TELL.explain(problem=problem)], is_verdict=False)
        return self._make_pass(element_count, identical_count)

    def _sample_shapes(self) -> None:
        sampler = ShapeSampler(self._job, self._kernel, devices.EMULATED_CUS)
        for shape in self._content.large_shapes:
            try:
                self._samples.append(sampler.check(shape))
            except KernelFault as fault:
                self._failures.add_fault(shape.case, fault)
            except (ValueError, TypeError, ArithmeticError, NoRoute) as error:
                self._failures.add_refusal(shape.case, error)

    def _make_failure(self) -> CheckOutcome:
        outcome = self._failures.make_outcome(self._case_count)
        problems = itertools.islice(self._judge.blind_spots.describe_nonfinite(), 1)
        remarks = [Reason.CANNOT_TELL.explain(problem=problem) for problem in problems]
        explanations = [*outcome.explanations, *remarks]
        outcome = outcome._replace(explanations=explanations, answers=self._answers, sketches=self._sketches)
        if self._counters["matrix"] and outcome.error_map:
            return matrix_layouts.add_assumed_layout(self._job, self._kernel, self._compiled, outcome)
        return outcome

    def _make_pass(self, element_count: int, identical_count: int) -> CheckOutcome:
        values = {"cases": words.count(self._case_count, "case"), "device": self._device.description}
        if self._has_run_on_host:
            return CheckOutcome(Status.BLOCKED, [Explanation(Reason.AGREES_ON_HOST, values)])
        compiled = self._compiled
        if not self._content.reference:
            explanation = Explanation(Reason.NO_FAULTS, values)
        elif compiled and compiled.is_same_code and self._job.gpu and compiled.is_emulated:
            explanation = Reason.AGREES_WITH_EMULATOR.explain(
                **values, identical=identical_count, elements=element_count
            )
        elif compiled and not compiled.has_run:
            explanation = Explanation(Reason.IS_REFERENCE, values)
        else:
            explanation = Explanation(Reason.AGREES, values)
        compared = [Reason.COMPARED_WITH_CODE.explain(reference=compiled.name)] if compiled and compiled.has_run else []
        waived = {} if self._job.gpu else self._content.code.waived_checks[self._content.candidate]
        waivers = [Reason.CHECK_WAIVED.explain(check=check, reason=reason) for check, reason in waived.items()]
        return CheckOutcome(
            Status.PASSED,
            [explanation, *compared, *waivers, *self._judge.bias.explain(), *self._samples],
            counters=dict(sorted(self._counters.items())),
            answers=self._answers,
            sketches=self._sketches,
            bits=self._bits,
            coverage=self._device.measure_coverage() if isinstance(self._device, Emulated) else (),
            compared=compare_function.pack(self._comparisons) if self._comparisons else b"",
        )

    def _check_case(self, request: AnswerRequest) -> None:
        """Launch one draw of a case, and judge it unless the reference is a variant that does not take it."""
        case = request.case
        answer = self._make_answer(request)
        self._device.counts.clear()  # of the reference's run
        outputs = self._launch_candidate(case, answer.inputs)
        if outputs is None:
            self._case_count += case in self._failures and not case.draw
            return
        if not case.draw:
            self._counters += self._device.counts
        self._bits[str(case)] = CaseBits(*map(reference.hash_values, (answer.inputs.values(), outputs.values())))
        expected = compute_expected(self._compiled, self._device, request, answer, outputs)
        if expected is None:
            return
        self._case_count += not case.draw
        judged = _JudgedCase(request, answer, expected)
        self._compare(judged, outputs)
        has_output = any(array.size for array in expected.values())
        if has_output and (not self._smallest or judged.size < self._smallest.size):
            self._smallest = judged

    def _check_own_scratch(self, judged: _JudgedCase) -> None:
        """Launch a case again as most callers do, with scratch buffers that the runtime allocates."""
        outputs = self._launch_candidate(judged.request.case, judged.answer.inputs, supplies_scratch=False)
        if outputs is not None:
            self._compare(judged, outputs)

    def _compare(self, judged: _JudgedCase, outputs: Outputs) -> None:
        request, answer, expected = judged
        for mismatch in self._judge.compare(request, answer, outputs, expected):
            self._failures.add_mismatch(request.case, mismatch)
        if self._content.compare:
            self._comparisons.append(Comparison(str(request.case), outputs, expected))

    def _make_answer(self, request: AnswerRequest) -> Answer:
        """Return a case's inputs and what a reference function expects, and note that the outcome rests on them."""
        answer, case = reference.make_answer(request, self._job.root), request.case
        for name in answer.custom.keys() & case.scalars.keys() & set(self._content.fixed_scalars):
            if answer.custom[name] != case.scalars[name]:
                raise KilnError(
                    f"{request.inputs} changes {name}, which a shape or a condition uses: give it in 'cases'"
                )
        if request.inputs or request.reference:
            self._answers[str(case)] = reference.compute_digest(request, answer)
            if self._job.wants_sketches:
                self._sketches[str(case)] = reference.compute_sketch(request, answer)
        return answer

    def _launch_candidate(self, case: Case, inputs: Mapping[str, Any], supplies_scratch: bool = True) -> Outputs | None:
        """Return the candidate's outputs, or None after noting why there are none."""
        try:
            if self._kernel.routes[self._content.candidate].call:
                return self._call_python(case, inputs)
            choose_checks(self._device, self._content.code, self._content.candidate)
            return run_case(self._kernel, self._content.candidate, self._device, case, inputs, supplies_scratch)
        except call_variant.Declined as declined:
            self._declined = declined
            return None
        except KernelFault as fault:
            self._failures.add_fault(case, fault)
        except (ValueError, TypeError, ArithmeticError, DeviceError, NoRoute) as error:
            self._failures.add_refusal(case, error)
        seconds = 0 if self._job.gpu else _SECONDS_AFTER_FAULT  # a fault may have spoilt a GPU's context
        self._deadline = min(self._deadline, time.monotonic() + seconds)
        return None

    def _call_python(self, case: Case, inputs: Mapping[str, Any]) -> Outputs:
        """Run a `call` variant on the GPU's arrays if there is a GPU and it takes them, and otherwise on NumPy's."""
        candidate, device, root = self._content.candidate, self._device, self._job.root
        if self._job.gpu:
            with suppress(call_variant.Declined):
                return run_case(call_variant.adapt(self._kernel, device, root, False), candidate, device, case, inputs)
        outputs = run_case(call_variant.adapt(self._kernel, device, root, True), candidate, device, case, inputs)
        self._has_run_on_host = True
        return outputs
