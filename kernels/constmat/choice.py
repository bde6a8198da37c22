"""The cost model: a handful of candidates for a matrix on an arch, the likely fastest first.

Every candidate aims to be limited by memory bandwidth alone. The model estimates what would prevent that: code that
outgrows the instruction cache, too many registers, too much LDS, and multiplications of padding. Its limits come from
an H100 and an H200. None has been measured on an AMD GPU.
"""

from collections.abc import Iterator
from typing import Any

from . import dense, mirror, repeated
from .core_plans import Planner
from .dense import SM_LDS
from .mirror import Folded
from .problem import Problem, Variant, cdiv
from .repeated import Cover, Teams
from .sparse import Layout, Sparse, chained

MFMA_TUNED_FOR = ("gfx942", "gfx950")
SPARSE = 0.3  # the density up to which skipping zeros gains more than matrix cores do
SMALL = 1200  # nonzeros that the vector units multiply as fast as memory feeds them, whatever the density
# The most f64 products that may be unrolled; in f32 they take half the code. CACHED is for a block whose waves each run
# different code, and UNROLLED for a block whose waves all run the same.
CACHED, UNROLLED = 2000, 4800
LIVE = 80  # registers for the values that a thread of such code holds
FOLDABLE = 25  # products for each value that is moved, from which halving them is worth the extra additions
MANY_ROWS = 250  # of B and C together: staging them all in LDS then leaves room for too few blocks
FEW_ROWS = 100  # of B and C together: the whole matrix's code is then as small as that of its repeated parts


def candidates(problem: Problem, arch: Any, with_blas: bool) -> list[Variant]:
    """Return a few variants for the matrix on the arch, the likely fastest first. The last takes any shape."""
    layout = Layout(problem)
    count, is_sparse = int(layout.pattern.sum()), layout.pattern.mean() <= SPARSE
    repeats = _make_repeated(problem, arch) if is_sparse and sum(problem.a.shape) > FEW_ROWS else []
    # The vector units keep up with memory on repeated submatrices, unless those have many products for each value.
    is_served = repeats and (problem.dtype == "f32" or count <= 5 * sum(problem.a.shape))
    folded = mirror.fold(problem.a) if count > max(UNROLLED, FOLDABLE * sum(problem.a.shape)) else None
    on_cores = _make_core_variants(layout, folded, arch, is_sparse) if count > SMALL // 2 and not is_served else []
    has_cores = bool(on_cores) and (arch.is_sm_90 or arch.arch in MFMA_TUNED_FOR)
    is_heavy = not is_sparse and count > (SMALL if has_cores else SMALL * 8 // problem.size)
    # On AMD so many factors spill the scalar registers, where the loop gets them by scalar loads.
    is_unrolled = count and not (is_heavy and (has_cores or arch.is_amd))
    if count > UNROLLED and (repeats or has_cores):  # so much code takes long to compile
        is_unrolled = False
    plans = [*dict.fromkeys(_plan_unrolled(layout, arch))] if is_unrolled else []
    if problem.dtype == "f32":  # four bytes for a lane are too few to keep memory busy
        is_large = sum(problem.a.shape) > MANY_ROWS
        plans.sort(key=lambda plan: (is_large and plan.is_staged, -plan.width))
    unrolled = [layout.variant(plan) for plan in plans[: 2 if repeats else 3]]
    # Where there are more columns than rows, a large sparse matrix makes parts that all read most of B.
    cores_lead = is_heavy or (count > CACHED and problem.a.shape[1] > len(problem.a))
    found = [*on_cores, *unrolled] if cores_lead and not repeats else [*repeats, *unrolled, *on_cores[:2]]
    if with_blas and is_heavy and not has_cores:
        found.insert(0, {"name": "blas", "call": f"matrices.py:{'cublas' if arch.is_nvidia else 'hipblas'}"})
    rows = min(8 if is_sparse or problem.size == 8 else 16, len(problem.a))
    if not unrolled and not has_cores and not repeats:
        if folded and problem.dtype == "f64":  # in f32 the loop waits for B, and not for its products
            found.append(dense.looped_halves(problem, folded, chained(folded.pattern), 8, 16 // problem.size))
        found.append(dense.looped(problem, layout.row_order, rows, 16 // problem.size))
    if all("when" in variant for variant in [*repeats, *unrolled]):
        found.append(dense.looped(problem, layout.row_order, rows))
    return found


def _make_core_variants(layout: Layout, folded: Folded | None, arch: Any, is_sparse: bool) -> list[Variant]:
    """Return the variants that use the matrix cores, if the arch has them for f64 and f32."""
    if not arch.is_sm_90 and not arch.has_mfma_f64:
        return []
    cores = (dense.MMA if arch.is_sm_90 else dense.MFMA)[layout.problem.dtype]
    planner = Planner(layout, folded, cores, arch.lds_bytes)
    if is_sparse:
        banded = planner.make_banded() if layout.pattern.sum() > UNROLLED else []
        made = [*banded, *planner.make_gathered()]
    else:
        made = planner.make_dense()
    return made if arch.is_sm_90 else [variant | {"tuned_for": MFMA_TUNED_FOR} for variant in made]


def _make_repeated(problem: Problem, arch: Any) -> list[Variant]:
    """Return the variants that spell out only the submatrices that A repeats, if those make little code."""
    count = (problem.a != 0).sum()
    covers = {by: repeated.find_cover(problem.a, by, 32) for by in ("columns", "rows")}
    by = min(covers, key=lambda by: covers[by].code * (1.3 if covers[by].shared else 1))
    cover = covers[by]
    if cover.code > min(count // 3, UNROLLED) or cover.count_rows(problem) * 128 > arch.lds_bytes:
        return []
    if any(motif.is_large for motif in cover.motifs):
        plans = _plan_large_motifs(problem, arch, by)
    else:
        plans = [(cover, teams) for teams in _plan_small_motifs(problem, arch, cover)]
    made = (repeated.make_variant(problem, cover, teams, arch.wave_size) for cover, teams in plans)
    return [*{variant["name"]: variant for variant in made}.values()]


def _list_strips(rows: int, arch: Any) -> list[int]:
    """Return the bytes of each row that a block may take at a time. Memory is faster from 256 on."""
    if rows * 256 > arch.lds_bytes:
        return [128]
    if rows * 512 > arch.lds_bytes:  # a block has the compute unit to itself
        return [128, 256]
    return [256, 512] if rows * 512 <= arch.lds_bytes // 4 else [256]


def _count_stagers(problem: Problem, cover: Cover, pack: int) -> int:
    """Return the fewest teams that can stage B, `pack` bytes to a lane. On AMD it passes through their registers."""
    return cdiv(problem.a.shape[1] * pack, 256) if cover.shared == "b" else 1


def _plan_small_motifs(problem: Problem, arch: Any, cover: Cover) -> Iterator[Teams]:
    """Yield plans with a team for each copy of a motif, or for every second one, and 16 bytes for each lane."""
    copies = max(*(len(motif.copies) for motif in cover.motifs), _count_stagers(problem, cover, 16))
    for strip in _list_strips(cover.count_rows(problem), arch):
        lanes = strip // 16
        rounds = cdiv(copies * lanes, 1024)
        shares = [rounds, 2 * rounds] if copies * lanes > 256 else [rounds]
        for share in shares if cover.shared == "c" else shares[::-1]:
            threads = cdiv(cdiv(copies, share) * lanes, arch.wave_size) * arch.wave_size
            yield Teams(threads // lanes, lanes, 16 // problem.size)


def _plan_large_motifs(problem: Problem, arch: Any, by: str) -> list[tuple[Cover, Teams]]:
    """Return plans with a team for each copy of a large motif, which they cut to several heights."""

    def plan(height: int, pack: int, is_tabled: bool) -> tuple[Cover, Teams]:
        """Return the plan in which a lane takes `pack` bytes of a row."""
        cover = repeated.find_cover(problem.a, by, height)
        rows = cover.count_rows(problem)
        lanes = min(max(_list_strips(rows, arch)), 256) // pack
        most = max(len(motif.part.rows) * len(motif.part.columns) for motif in cover.motifs)
        large = [motif for motif in cover.motifs if 2 * len(motif.part.rows) * len(motif.part.columns) > most]
        each = [cdiv(len(motif.copies) * lanes, arch.wave_size) for motif in large]
        stagers = cdiv(_count_stagers(problem, cover, pack) * lanes, arch.wave_size)
        waves = max(*each, stagers) if is_tabled else max(sum(each), stagers)  # waves in step share a table's cache
        threads = cdiv(waves, cdiv(waves * arch.wave_size, 512)) * arch.wave_size
        registers = max(min(map(len, motif.part)) for motif in cover.motifs) * pack // 4 + 32
        per_cu = min(65536 // (threads * registers), SM_LDS // (rows * lanes * pack + 1024), 8) if arch.is_nvidia else 1
        return cover, Teams(threads // lanes, lanes, pack // problem.size, max(per_cu, 1), is_tabled or arch.is_amd)

    if problem.dtype == "f32":
        return [plan(14, 8, False)]
    # In f64 a factor in the code takes two instructions. Where many rows of B stream past, those crowd the registers.
    tabled, spelt = plan(32, 8, True), [plan(14, 8, False), plan(7, 16, False)]
    is_deep = arch.is_nvidia and any(len(motif.part.columns) > 32 for motif in tabled[0].motifs)
    return [tabled, *spelt] if is_deep else [*spelt, tabled]


def _plan_unrolled(layout: Layout, arch: Any) -> Iterator[Sparse]:
    """Yield the plans for unrolled code, with a statement for each nonzero of A, that fit the arch."""
    (m, k), size, count = layout.pattern.shape, layout.problem.size, int(layout.pattern.sum())
    code, widest, wave = count * size // 8, 16 // size, arch.wave_size

    def first(split: str, counts: list[int], width: int, lanes: int = 0, is_staged: bool = False) -> list[Sparse]:
        """Return the plan with the fewest parts that fits, in a list that is empty if none does.

        With `lanes`, each part is a block of that many threads. With several columns for each, it makes each row of C
        in one go, which is faster even where it takes more registers.
        """
        for parts in (parts for parts in counts if parts <= (m if split == "m" else len(layout.used))):
            own = lanes or max(wave, 128 // parts)
            plans = [Sparse(stream, split, parts, is_staged, width, own, bool(lanes)) for stream in "cb"]
            plan = plans[0] if lanes and width > 1 else min(plans, key=layout.live)
            threads = own * (1 if lanes else parts)
            room = min(LIVE + 8 if lanes else LIVE, arch.vgprs // cdiv(threads, wave * arch.simds) // 2)
            fits = layout.slots(plan) * own * width * size <= min(arch.lds_bytes, 80 * 1024)
            if fits and layout.live(plan) * width * size // 4 <= room and threads <= 1024:
                return [plan]
        return []

    # A thread should move at most 24 values: then enough are in flight, in few registers.
    shared = [parts for parts in (1, 2, 4, 8, 16) if 24 * parts >= m + k or parts == 16]
    if code <= CACHED:
        yield from first("m", shared, 1, is_staged=shared[0] > 1)
        if k >= 2 * m:
            yield from first("k", shared, 1) or first("m", [8, 16], 1)
    whole = Sparse("c", "m", 1, False, 1, 128)
    live = layout.live(whole) * size // 4
    fits_whole = (code <= SMALL and live <= 2 * LIVE) or (code <= 2 * SMALL and live <= LIVE)
    is_whole = arch.is_nvidia and m + k > 150 and fits_whole
    if is_whole:
        yield whole
    if code <= UNROLLED and (code > SMALL or (m + k > MANY_ROWS and (size == 4 or not is_whole))):
        spread = [parts for parts in (1, 2, 4, 8, 16, 32, 64) if 320 * parts >= code]
        yield from first("m", spread, 1, 256)
        yield from first("m", spread, 2, 128) if size == 4 else ()
    if code <= CACHED:
        fewer = [max(shared[0] // 2, 1), *shared]
        yield from first("m", fewer, widest, is_staged=fewer[0] > 1) or first("m", fewer, 2, is_staged=True)
