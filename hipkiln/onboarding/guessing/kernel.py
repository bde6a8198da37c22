"""Probe one kernel: find a launch for its most general variant, and then for its other variants and archs."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hipkiln.core.dtypes import DTYPES
from hipkiln.core.intmath import cdiv, next_pow2
from hipkiln.errors import Blocked
from hipkiln.onboarding.guessing import contents, search
from hipkiln.onboarding.guessing.harness import ITEM_BYTES, Harness, Run, name_items
from hipkiln.onboarding.guessing.model import (
    RANDOM,
    ArrayGuess,
    Build,
    Call,
    Guess,
    Launch,
    Parameter,
    Scalars,
    Size,
    Subject,
    Variant,
    VariantGuess,
)
from hipkiln.onboarding.guessing.search import Attempt, Search
from hipkiln.onboarding.guessing.sizes import Sizes

# Two sound kernels may round in different places. The first pattern that a mnemonic matches decides.
_RTOLS = {
    r"v_.*(bf16|fp8|bf8|_iu?[48]$)": 5e-2,
    r"v_(wmma|mfma|dot2|pk_\w+_f16|cvt_f16|(add|mul|fma|fmac)_f16|fma_mix[lh])": 2e-2,
}
_PLAIN_RTOL = 1e-3
_NARROW_INTEGERS = ("i8", "u8", "i16", "u16")
_FLOAT_ARITHMETIC = re.compile(r"v_(pk_|dual_)?(add|sub|fma|fmac|mad|mac)_(mix|f16|f32|f64)")
_CLOCK = re.compile(r"s_mem(real)?time|SHADER_CYCLES|GET_REALTIME|HW_ID")
_FETCHING_ATOMIC = re.compile(
    r"ds_(?!cmp)\w+_rtn_|(global|flat|buffer)_atomic_(?!cmpswap).*\b(glc|sc0|th:TH_ATOMIC_RETURN)\b"
)


class _Found(NamedTuple):
    """A launch of one build that is good enough for the manifest."""

    build: Build
    harness: Harness
    attempt: Attempt


def probe(subject: Subject, wanted_scalars: Scalars | None = None) -> Guess | str:
    """Return the kernel's entry, which has no reference yet, or else why no launch was found."""
    with np.errstate(all="ignore"):
        try:
            found = _search_builds(subject.parameters, subject.variants[0], wanted_scalars)
            return found if isinstance(found, str) else _Prober(subject, found).make_guess()
        except Blocked as error:
            return str(error)


def _search_builds(parameters: Sequence[Parameter], variant: Variant, wanted_scalars: Scalars | None) -> _Found | str:
    """Search on the first build, and if that is not clean, on one with the other wave size."""
    by_wave_size: dict[int, Build] = {}
    for build in variant.builds:
        by_wave_size.setdefault(build.wave_size, build)
    results: list[_Found | str] = []
    for build in by_wave_size.values():
        attempts = Search(Harness(build, parameters), variant.hints)
        best = attempts.find_best(wanted_scalars)
        if best.is_clean:
            return _Found(build, attempts.harness, best)
        results.append(_Found(build, attempts.harness, best) if attempts.is_fault_of_kernel(best) else best.problem)
    return results[0]


class _Prober:
    """Completes an entry around the launch that the search has found."""

    def __init__(self, subject: Subject, found: _Found) -> None:
        self._subject = subject
        self._parameters = subject.parameters
        call = contents.free_integers(found.harness, found.attempt.call, found.attempt.run)
        call = contents.keep_outputs_finite(found.harness, call, found.harness.run(call))
        self._call, self._run = call, found.harness.run(call)
        self._found = found._replace(attempt=found.attempt._replace(call=call, run=self._run))
        self._sizes = Sizes(found.harness, self._found.attempt)
        self._other_runs: list[Run] = []  # which the arrays must have room for too
        self._incomparable = ""
        self._has_atomics = False

    def make_guess(self) -> Guess:
        harness = self._found.harness
        variants = {variant.name: self._probe_variant(variant) for variant in self._subject.variants}
        call = contents.locate_packed_floats(harness, self._call, self._run)
        refilled = harness.run(call)
        if not refilled.has_finished or not refilled.touches_same_bytes(self._run):
            call = self._call
        self._other_runs += contents.redraw(harness, call, self._run)
        arrays = {each.name: self._describe_array(each, call) for each in self._parameters if each.is_array}
        nonfinite = [name for name in contents.list_wild_outputs(self._parameters, self._run) if name in arrays]
        narrow = [each for each in arrays.values() if each.direction != "in" and each.dtype in _NARROW_INTEGERS]
        is_quantized = bool(narrow) and any(map(_FLOAT_ARITHMETIC.match, harness.mnemonics))
        return Guess(call.scalars, arrays, variants, nonfinite, self._incomparable, is_quantized=is_quantized)

    def _probe_variant(self, variant: Variant) -> VariantGuess | str:
        """Return a variant's launches, with the scalars and the contents of the most general one."""
        if variant is self._subject.variants[0]:
            found, launch = self._found, self._sizes.fit_launch()
        else:
            result = self._match(variant, variant.builds[0])
            if isinstance(result, str):
                return result
            found, launch = result, Sizes(result.harness, result.attempt).fit_launch()
        texts = found.harness.kernel.code.texts
        self._has_atomics |= any("_atomic_" in mnemonic for mnemonic in found.harness.mnemonics)
        if any(map(_CLOCK.search, texts)):
            self._incomparable = "it reads a clock or a hardware id"
        elif any(map(_FETCHING_ATOMIC.match, texts)):
            self._incomparable = "what its atomics return depends on the order of the waves"
        launches = {found.build._replace(code=b""): launch}
        for build in variant.builds:
            if build is not found.build:
                launches[build._replace(code=b"")] = self._adapt_launch(variant, build, found) or launch
        rtols = (
            rtol for pattern, rtol in _RTOLS.items() if any(map(re.compile(pattern).match, found.harness.mnemonics))
        )
        outputs = contents.decode_outputs(self._parameters, found.attempt.run)
        has_gaps = search.measure_density(found.attempt.run.writes) < 1
        return VariantGuess(launches, outputs, next(rtols, _PLAIN_RTOL), has_gaps, bool(found.attempt.fault))

    def _match(self, variant: Variant, build: Build) -> _Found | str:
        """Return a launch of another build that does the same work, or why none was found."""
        attempts = Search(Harness(build, self._parameters), variant.hints)
        attempt = attempts.vary_block(self._call, wanted=self._run)
        if not attempt.is_clean and not attempts.is_fault_of_kernel(attempt):
            return attempt.problem
        is_grid_sure = all(axis.is_guarded or axis.blocks == 1 for axis in (*attempt.axes, *self._found.attempt.axes))
        if not is_grid_sure and not search.writes_same_bytes(attempt.run, self._run):
            return "no launch was found that writes the same elements as the other variants"
        return _Found(build, attempts.harness, attempt)

    def _adapt_launch(self, variant: Variant, build: Build, found: _Found) -> Launch | None:
        """Return a build's own launch, if the source may be meant to be launched differently there, and is."""
        if build.max_block != found.build.max_block or variant.hints.is_from_library:
            return self._search_own_launch(variant, build, found)
        has_other_waves = variant.hints.reads_wave_size and build.wave_size != found.build.wave_size
        if not has_other_waves and not variant.hints.tests_arch:
            return None
        try:
            harness = Harness(build, self._parameters)
        except Blocked:  # as the gate will say
            return None
        run = harness.run(found.attempt.call, has_checks=True)
        if run.has_finished and search.writes_same_bytes(run, found.attempt.run):
            return Sizes(harness, found.attempt._replace(run=run)).fit_launch() if found.attempt.call.lds else None
        other = self._match(variant, build)
        if not isinstance(other, str) and search.writes_same_bytes(other.attempt.run, found.attempt.run):
            return Sizes(other.harness, other.attempt).fit_launch()
        if has_other_waves and run.has_finished:
            self._other_runs.append(run)
            self._incomparable = "which elements it writes depends on the wave size"
        return None

    def _search_own_launch(self, variant: Variant, build: Build, found: _Found) -> Launch | None:
        """Return the launch of a build that may be tuned for its arch. Raises Blocked if none fits its bounds."""
        attempts = Search(Harness(build, self._parameters), variant.hints)
        attempt = attempts.vary_block(self._call, wanted=found.attempt.run)
        if not attempt.is_clean and not attempts.is_fault_of_kernel(attempt):
            if math.prod(found.attempt.call.block) > build.max_block:
                raise Blocked(f"on {build.arch}, where it takes at most {build.max_block} threads, {attempt.problem}")
            return None
        self._other_runs.append(attempt.run)
        if not attempt.run.touches_same_bytes(found.attempt.run):
            self._incomparable = "it is tuned for each arch, and takes other elements there"
        return Sizes(attempts.harness, attempt).fit_launch()

    def _describe_array(self, array: Parameter, call: Call) -> ArrayGuess:
        name, fill = array.name, call.fills[array.name]
        if array.length:
            return ArrayGuess(
                array.dtype, "in" if array.is_const else "inout", Size(str(array.length), array.length), fill
            )
        items = name_items(name)
        if fill.is_table and name in self._run.writes and items not in self._run.touched:  # it only makes addresses
            return ArrayGuess("u64", self._find_direction(array, 8), self._fit_count(name, 8), RANDOM)
        if fill.is_table:
            ranges = [each[items] for each in (self._run.reads, self._run.writes) if items in each]
            item_bytes = max((int(((each[:, 1] - 1) % ITEM_BYTES).max()) + 1 for each in ranges), default=1)
            direction = "inout" if items in self._run.writes else "in"
            return ArrayGuess("ptr", direction, self._fit_count(name, 8), fill, item_bytes)
        dtype = contents.find_element_type(self._parameters, self._run, name)
        direction = self._find_direction(array, DTYPES[dtype].size)
        is_plain = (
            direction == "out" or (name not in self._run.reads and not self._has_atomics) or dtype != array.element
        )
        return ArrayGuess(dtype, direction, self._fit_count(name, DTYPES[dtype].size), RANDOM if is_plain else fill)

    def _fit_count(self, name: str, element_bytes: int) -> Size:
        ends = {run.find_end(name) for run in (self._run, *self._other_runs)}
        if len(ends) == 1:
            return self._sizes.fit_extent(name, element_bytes)
        count = 2 * next_pow2(cdiv(max(ends), element_bytes))  # it depends on the data, so leave room
        return Size(str(count), count, is_general=False)

    def _find_direction(self, array: Parameter, element_bytes: int) -> str:
        runs, name = (self._run, *self._other_runs), array.name
        if not any(name in run.writes for run in runs):
            return "in" if array.is_const or name in self._run.reads else "inout"
        end = self._run.find_end(name)
        is_whole = all(np.array_equal(run.writes.get(name, ()), [[0, end]]) for run in runs) and not end % element_bytes
        may_be_read = self._has_atomics or any(name in run.reads for run in runs)  # an atomic counts as a write
        return "out" if is_whole and not may_be_read else "inout"
