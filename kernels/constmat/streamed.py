"""The strategy in which A and B both stream through LDS, and its plans. src/constmat/streamed.h has the layout."""

import itertools
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .bands import START_COST, BandCutter
from .dense import SM_LDS, Cores, describe_launch, fragments
from .mirror import Folded
from .problem import Array, Problem, Variant, cdiv
from .products import Part
from .sparse import chained

FETCH_COST = 24  # of bringing a row of B to LDS, in the rows of A that are multiplied by it in that time


class Stream(NamedTuple):
    """How a block divides a band among its waves. src/constmat/tile.h defines the terms."""

    split: int  # waves along the rows
    groups: int  # waves along the columns
    wide: int  # tiles of columns for each wave
    slots: int  # tiles of rows for each wave, in each half
    per_cu: int = 2  # blocks that are to share a compute unit
    k_block: int = 1  # steps in a panel
    stages: int = 2  # panels in LDS


class Streamer:
    """Makes the variants of one matrix, whole or folded, for one kind of matrix core."""

    def __init__(self, problem: Problem, folded: Folded, cores: Cores, lds_bytes: int) -> None:
        self._problem = problem
        self._folded = folded
        self._halves = len(folded.halves)
        self._cutter = BandCutter(folded.pattern, chained(folded.pattern))
        self._cores = cores
        self._is_mma = cores.name == "mma"
        self._lds_bytes = SM_LDS - 4096 if self._is_mma else lds_bytes

    @cached_property
    def plans(self) -> list[Stream]:
        """A few plans, with few waves that each have many sums. The likely fastest comes first."""
        plans = [self.fit_panels(self.fit_bands(shape)) for shape in self._list_shapes()]
        return sorted(dict.fromkeys(plans), key=self.count_work)

    @property
    def least_work(self) -> int:
        return self.count_work(self.plans[0])

    def make_variants(self, count: int) -> list[Variant]:
        """Return the variants of the first few plans."""
        return [self.make_variant(plan) for plan in self.plans[:count]]

    def count_work(self, plan: Stream) -> int:
        """Return the products for a column of B, with those of zeros, and with B's way to LDS counted as products."""
        width = sum(len(band.columns) + START_COST for band in self._cut(plan))
        return self._halves * (self._get_height(plan) + FETCH_COST) * width

    def _list_shapes(self) -> Iterator[Stream]:
        """Yield each shape of a block, with the most slots that its registers hold."""
        if not self._is_mma:
            shapes = [(1, 4, 1, 8), (2, 2, 1, 6)]
        elif self._problem.dtype == "f64":
            most = 10 if self._problem.beta else 11
            shapes = [(2, 2, 2, most), (1, 4, 2, most), (1, 4, 1, 2 * most)]
        elif self._problem.a.shape[1] > 512:  # cores.h may then need more registers
            shapes = [(1, 4, 1, 12), (2, 2, 2, 6), (1, 4, 2, 6)]
        else:
            shapes = [(1, 4, 1, 21), (2, 2, 2, 9), (1, 4, 2, 7)]
        for split, groups, wide, tiles in shapes:
            yield Stream(split, groups, wide, tiles // self._halves)

    def fit_bands(self, shape: Stream) -> Stream:
        """Return the plan with the slots, up to the shape's, whose bands make the least work."""
        most = min(shape.slots, cdiv(len(self._folded.target_signs), shape.split * self._cores.rows))
        plan = min((shape._replace(slots=slots) for slots in range(1, most + 1)), key=self.count_work)
        has_few_sums = self._is_mma and plan.slots * plan.wide * self._halves <= 11
        return plan._replace(per_cu=3 if has_few_sums else 2)

    def fit_panels(self, plan: Stream) -> Stream:
        """Return the plan with the panels that fit in LDS and waste the least time on padding and on barriers."""
        step = self._cores.depth
        shapes = itertools.product(range(1, 48 // step + 1), (2, 3) if self._is_mma else (2,))
        plans = [plan._replace(k_block=k_block, stages=stages) for k_block, stages in shapes]

        def cost(plan: Stream) -> float:
            panels = sum(cdiv(len(band.columns), plan.k_block * step) for band in self._cut(plan))
            steps = plan.k_block * self._halves
            return panels * (steps + 0.6) * (1 + 0.5 / (steps * step * (plan.stages - 1)))

        return min((plan for plan in plans if self._count_lds(plan) <= self._lds_bytes // plan.per_cu), key=cost)

    def make_variant(self, plan: Stream) -> Variant:
        """Return the variant for a plan, with its tables."""
        problem, cores, bands = self._problem, self._cores, self._cut(plan)
        sizes = {"M": self._get_height(plan), "K": max(len(band.columns) for band in bands), "BANDS": len(bands)}
        sizes |= {"SPLIT": plan.split, "SPREAD": 1, "GROUPS": plan.groups, "WIDE": plan.wide, "BLOCKS": plan.per_cu}
        sizes |= {"K_BLOCK": plan.k_block, "STAGES": plan.stages}
        head = f"#define F64 {int(problem.size == 8)}\n#define HALVES {self._halves}\n"
        kind = "folded" if self._folded.is_mirrored else "streamed"
        panels = f"{plan.stages}x{plan.k_block * cores.depth}"
        name = f"{cores.name}_{kind}{panels}_bands{len(bands)}_msplit{plan.split}_w{plan.groups}x{plan.wide}"
        # Bands differ in length, so the number of blocks is one that takes each block through all bands.
        jobs = f"cdiv(n, {cores.width * cores.packs * plan.groups * plan.wide}) * {len(bands)}"
        grid = f"min({jobs}, ({plan.per_cu} * cu_count - 1) // {len(bands)} * {len(bands)} + 1)"
        waves = (plan.split, plan.groups)
        launch = describe_launch(problem, cores, grid, waves, self._count_lds(plan), self._pack(plan))
        return problem.variant(name, "streamed", cores.width, "", head, **sizes) | launch

    def _pack(self, plan: Stream) -> dict[str, Array]:
        """Return the kernel's tables."""
        height, depth = self._get_height(plan), plan.k_block * self._cores.depth
        starts, factors, sources, targets, signs = [0], [], [], [], []
        for part in self._cut(plan):
            panels = cdiv(len(part.columns), depth)
            band = self._folded.take(part, height, panels * depth)
            halves = np.array([fragments(half, self._cores, plan.split) for half in band.halves])
            values = halves.transpose(2, 0, 1, 3, 4).reshape(panels, -1)
            factors.append(np.hstack([values, band.source_signs.reshape(panels, -1)][: self._halves]))
            starts.append(starts[-1] + panels)
            sources.append(band.sources.reshape(self._halves, panels, depth).swapaxes(0, 1))
            targets.append(band.targets.reshape(self._halves, plan.slots, -1).swapaxes(0, 1))
            signs.append(band.target_signs)
        return {
            "a": np.concatenate(factors, axis=None),
            "starts": np.array(starts, np.int32),
            "sources": np.concatenate(sources, axis=None, dtype=np.int32),
            "targets": np.concatenate(targets, axis=None, dtype=np.int32),
            "signs": np.concatenate(signs),
        }

    def _get_height(self, plan: Stream) -> int:
        return plan.slots * plan.split * self._cores.rows

    def _cut(self, plan: Stream) -> list[Part]:
        return self._cutter.cut(self._get_height(plan))

    def _count_lds(self, plan: Stream) -> int:
        """Return the bytes of LDS that one block needs."""
        cores = self._cores
        row_of_b = 16 * (cores.packs * plan.groups * plan.wide + cores.padding)
        column_of_a = self._problem.size * self._get_height(plan)
        sign = self._problem.size if self._folded.is_mirrored else 0
        return plan.stages * plan.k_block * cores.depth * (self._halves * (row_of_b + column_of_a) + sign)
