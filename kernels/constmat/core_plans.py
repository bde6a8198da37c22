"""The part of the cost model that plans kernels for the matrix cores."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from . import dense
from .dense import SM_LDS, Cores, Dense
from .mirror import Folded
from .problem import Problem, Variant, cdiv
from .sparse import Layout
from .streamed import Streamer

MOST_FRAGMENTS = 1500  # in one wave's code
HEAVY = 36  # products for each value that is moved, from which the matrix cores are a limit too
LEAST_USEFUL = 0.09  # the share of the work that must go to a sparse matrix's nonzeros, for it to be streamed
FEW_TILES, MANY_TILES = 200, 700  # of A: the few stay in the first cache, and the many fit in two blocks' registers


class Planner(NamedTuple):
    """Plans the kernels of one matrix for one kind of matrix core."""

    layout: Layout
    folded: Folded | None
    cores: Cores
    lds_bytes: int

    @property
    def problem(self) -> Problem:
        return self.layout.problem

    @property
    def is_mma(self) -> bool:
        return self.cores.name == "mma"

    @property
    def size(self) -> tuple[int, int]:
        """A's size in tiles of rows, and in steps."""
        m, k = self.problem.a.shape
        return cdiv(m, self.cores.rows), cdiv(k, self.cores.depth)

    def make_gathered(self) -> list[Variant]:
        """Return the variants for a sparse matrix in f64, if its strip of B fits in LDS."""
        (m, k), (tiles, steps) = self.problem.a.shape, self.size
        if self.problem.dtype != "f64" or tiles * steps > 16 * MOST_FRAGMENTS:
            return []
        split = cdiv(tiles, cdiv(tiles, 16 if self.is_mma else 4))
        shapes = [(split, 2), (cdiv(split, 2), 2 if k <= m and self.is_mma else 1)]
        registers = 104 if self.problem.beta else 80
        plans = [self._fill_sm(Dense(parts, 1, wide), registers) for parts, wide in shapes]
        fitting = (plan for plan in plans if plan.lds(self.cores, k) <= self.lds_bytes)
        return [dense.gathered(self.problem, self.cores, self.layout.row_order, plan) for plan in fitting]

    def make_banded(self) -> list[Variant]:
        """Return the variants that stream a sparse matrix, if its bands leave out enough of its zeros."""
        best = self._list_streamers()[0]
        return best.make_variants(2) if self.layout.pattern.sum() >= LEAST_USEFUL * best.least_work else []

    def make_dense(self) -> list[Variant]:
        """Return the variants that multiply A tile by tile, the likely fastest first."""
        (m, k), (tiles, steps) = self.problem.a.shape, self.size
        is_f64 = self.problem.dtype == "f64"
        most = MOST_FRAGMENTS if is_f64 else MOST_FRAGMENTS // 10
        staged = self._make_all(plan for plan in self._plan_staged() if cdiv(tiles, plan.split) * steps <= most)
        resident = self._make_all(self._plan_resident()) if self.is_mma and is_f64 and tiles * steps < 8000 else []
        best, *others = self._list_streamers()
        streamed = best.make_variants(3 if self.is_mma and is_f64 and self.folded else 2)
        streamed += [variant for other in others for variant in other.make_variants(1)]
        saves_products = best.least_work < 0.9 * m * k
        if not self.is_mma:
            found = [*staged, *streamed][:2] if tiles * steps <= FEW_TILES // 2 else streamed
        elif not is_f64:
            is_tall = m >= 2 * k and staged and not saves_products
            found = [*staged[:3], streamed[0]] if is_tall else [*streamed, *staged[:2]]
        elif tiles * steps > FEW_TILES and (k >= m or tiles * steps > MANY_TILES or self.problem.beta):
            found = [*streamed, *resident[:2], *staged[: 2 if self.problem.beta else 1]]
        elif tiles * steps > FEW_TILES:
            found = [*resident, *streamed]
        elif self.problem.beta:
            found = [*(staged[:2] or streamed), *resident]
        else:
            found = [*resident, *(staged[: min(4 - len(resident), 3)] or streamed)]
        return found[:6]

    def _make_all(self, plans: Iterable[Dense]) -> list[Variant]:
        return [dense.on_cores(self.problem, self.cores, plan) for plan in plans]

    def _list_streamers(self) -> list[Streamer]:
        """Return what streams the whole matrix and what streams its halves, if it has any, the likely faster first."""
        whole = Streamer(self.problem, Folded.whole(self.problem.a), self.cores, self.lds_bytes)
        if not self.folded:
            return [whole]
        folded = Streamer(self.problem, self.folded, self.cores, self.lds_bytes)
        return [folded, whole] if folded.least_work < 0.9 * whole.least_work else [whole, folded]

    def _fill_sm(self, plan: Dense, registers: int) -> Dense:
        """Return the plan with `per_cu` set to the blocks that fit on an NVIDIA SM, which may be 0."""
        if not self.is_mma:
            return plan
        waves = 4 * (512 // (8 * cdiv(registers, 8))) if registers < 256 else 0
        lds = plan.lds(self.cores, self.problem.a.shape[1]) + 1024
        return plan._replace(per_cu=min(SM_LDS // lds, waves // math.prod(plan.block)))

    def _plan_resident(self) -> Iterator[Dense]:
        """Yield plans that keep A in registers: the two with the most waves, and some that span blocks."""
        (m, k), (tiles, _) = self.problem.a.shape, self.size

        def fitted(split: int, spread: int) -> Dense | None:
            """Return a plan with this split of the rows that fits on an SM, or None if there is none."""
            slots = cdiv(tiles, split)
            held = int(dense.fragments(self.problem.a, self.cores, split).any(axis=(2, 3)).sum())
            for together in (2, 1) if m > k else (1, 2):  # stores want their two halves together
                registers = 2 * held + 8 * slots * together * (2 if self.problem.beta else 1) + 72
                for stages in (3, 2):
                    plan = Dense(split, cdiv(4 * spread, split), 2, slots, stages, together, spread)
                    if (filled := self._fill_sm(plan, registers)).per_cu:
                        return filled
            return None

        def merit(plan: Dense) -> float:
            """Estimate the useful share of the matrix cores' time. With one slot, LDS cannot keep up with them."""
            waves = math.prod(plan.block) * plan.per_cu
            busy = waves / (4 * cdiv(waves, 4)) * min(waves / 8, 1) ** 0.5 * (0.8 if plan.slots == 1 else 1)
            return float(tiles / (plan.split * plan.slots) * busy * 0.97**plan.spread)

        whole = filter(None, (fitted(split, 1) for split in _list_splits(tiles, 12)))
        found = sorted(whole, key=lambda plan: m > k and plan.together < 2)[:2]
        if m * k > HEAVY * (m + k):
            shapes = [(waves * spread, spread) for waves in range(3, 13) for spread in range(2, 9)]
            spread = filter(None, (fitted(*shape) for shape in shapes if tiles / 4 <= shape[0] <= 1.2 * tiles))
            found += sorted(spread, key=merit, reverse=True)[: max(2 - len(found), m > k)]
        yield from found

    def _plan_staged(self) -> Iterator[Dense]:
        """Yield plans that stage a whole strip of B in LDS, and read A from memory."""
        k, (tiles, steps) = self.problem.a.shape[1], self.size
        splits = _list_splits(tiles, 12 if self.is_mma else 4)
        few = min(splits, key=lambda split: abs(cdiv(tiles, split) - 3))
        if not self.is_mma:
            shapes, room = [(splits[0], 4 // splits[0], 1, 3), (splits[0], 1, 2, 1)], 32 * 1024
        elif self.problem.dtype == "f32":
            shapes, room = [(4, 1, 4, 4), (3, 2, 2, 3), (2, 2, 2, 3), (1, 4, 2, 4)], 80 * 1024
        else:
            shapes, room = [(splits[0], 1, 4, 1), (few, cdiv(4, few), 2, 3), (few, 2, 2, 3)], 64 * 1024
        found = []
        for split, groups, wide, slots in shapes:
            plan = Dense(split, groups, wide, min(slots, cdiv(tiles, split)))
            if plan.lds(self.cores, k) <= room and split in splits:
                found.append(self._fill_sm(plan, 8 * plan.slots * wide * (2 if self.problem.beta else 1) + 80))
        order = found[::-1] if tiles * steps > 500 and self.is_mma else found  # the products hold large ones back
        yield from {plan.name(self.cores, k): plan for plan in order if plan.per_cu}.values()


def _list_splits(tiles: int, most: int) -> list[int]:
    """Return the numbers of waves, up to `most`, that share the tiles with at most 10% padding, the largest first."""
    even = {cdiv(tiles, cdiv(tiles, split)) for split in range(1, most + 1)}
    return sorted((split for split in even if cdiv(tiles, split) * split <= 1.1 * tiles), reverse=True)
