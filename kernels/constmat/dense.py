"""Strategies that read A from a constant buffer: on the matrix cores, and in a loop that runs anywhere."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .mirror import Folded
from .problem import Array, Problem, Variant
from .products import Part

ARGUMENTS = ["b", "c", "n", "ldb", "ldc"]
SM_LDS = 228 * 1024


class Cores(NamedTuple):
    """The shape of a vendor's matrix instruction. The fields are those of `Tile` in src/constmat/cores.h."""

    name: str
    lanes: int
    rows: int
    packs: int
    padding: int
    depth: int
    width: int  # columns in a pack


MMA = {"f64": Cores("mma", 32, 8, 8, 2, 4, 2), "f32": Cores("mma", 32, 8, 8, 2, 8, 4)}
MFMA = {"f64": Cores("mfma", 64, 16, 16, 0, 4, 2), "f32": Cores("mfma", 64, 16, 16, 0, 4, 4)}
# To keep such lanes from reading costs a tenth more instructions. With beta 0, the same stores are checked for races.
DROPPED_READS = {"check": "global_race", "reason": "a lane past C's edge reads another wave's element, and drops it"}


class Dense(NamedTuple):
    """How a kernel on the matrix cores divides A and B among its waves. src/constmat/tile.h defines the terms."""

    split: int  # waves along the rows
    groups: int  # waves along the columns
    wide: int  # tiles of columns for each wave
    slots: int = 0  # tiles of rows at a time; none if they are gathered
    stages: int = 0  # if A stays in registers: strips of B in LDS
    together: int = 0  # if A stays in registers: tiles of columns at a time
    spread: int = 1  # the blocks that share the `split`, each reading all of B
    per_cu: int = 1  # blocks that are to share a compute unit

    @property
    def strategy(self) -> str:
        """The name of the header that has the kernel."""
        if self.stages:
            return "resident"
        return "dense" if self.slots else "gathered"

    def name(self, cores: Cores, k: int) -> str:
        """Return the variant's name, which spells out the plan."""
        how = {
            "resident": f"resident{self.stages}x{self.together}",
            "dense": f"kblock{k + -k % cores.depth}",
            "gathered": "gathered",
        }[self.strategy]
        spread = f"_spread{self.spread}" if self.spread > 1 else ""
        return f"{cores.name}_{how}_msplit{self.split}{spread}_w{self.groups}x{self.wide}"

    @property
    def block(self) -> tuple[int, int]:
        """The block's y and z, in waves."""
        return self.split // self.spread, self.groups

    def sizes(self, m: int, k: int) -> dict[str, int]:
        """Return the compile-time constants that every matrix-core header needs."""
        shape = {"SPLIT": self.split, "SPREAD": self.spread, "GROUPS": self.groups, "WIDE": self.wide}
        return {"M": m, "K": k, **shape, "BLOCKS": self.per_cu}

    def columns(self, cores: Cores) -> int:
        """Return how many columns of B one block takes at a time."""
        return cores.width * cores.packs * self.groups * self.wide

    def lds(self, cores: Cores, k: int) -> int:
        """Return the bytes of LDS that one block needs."""
        step = cores.depth * 16 * (cores.packs * self.groups * self.wide + cores.padding)
        return max(self.stages, 1) * -(-k // cores.depth) * step

    def launch(self, problem: Problem, cores: Cores, constants: dict[str, Array]) -> Variant:
        """Return the variant's keys for its launch, with the constant buffers that it is passed."""
        strips, resident = f"cdiv(n, {self.columns(cores)})", f"max({self.per_cu} * cu_count // {self.spread}, 1)"
        grid = f"min({strips}, {resident}) * {self.spread}" if self.stages else f"{strips} * {self.spread}"
        return describe_launch(problem, cores, grid, self.block, self.lds(cores, problem.a.shape[1]), constants)


def describe_launch(
    problem: Problem, cores: Cores, grid: str, waves: tuple[int, int], lds: int, constants: dict[str, Array]
) -> Variant:
    """Return the keys for a launch on the matrix cores. `waves` are the block's y and z."""
    launch = {"grid": grid, "block": [cores.lanes, *waves], "lds": lds}
    waiver = {"waive": DROPPED_READS} if problem.beta and cores.name == "mfma" else {}
    return {**launch, "pass": [*ARGUMENTS, *constants], "constants": constants, **waiver}


def fragments(a: Array, cores: Cores, split: int) -> Array:
    """Return A padded and reordered as the matrix instruction's lanes hold it: [slot, step, part, lane]."""
    padded = np.pad(a, ((0, -len(a) % (split * cores.rows)), (0, -a.shape[1] % cores.depth)))
    tiles = padded.reshape(-1, split, cores.rows, padded.shape[1] // cores.depth, cores.depth // 4, 4)
    ordered = tiles.transpose(0, 3, 1, 2, 5, 4) if cores.name == "mma" else tiles.transpose(0, 3, 1, 5, 2, 4)
    return ordered.reshape(*ordered.shape[:3], -1)


def on_cores(problem: Problem, cores: Cores, plan: Dense) -> Variant:
    """Return the variant that multiplies A tile by tile on the matrix cores, skipping tiles of zeros."""
    packed, (m, k) = fragments(problem.a, cores, plan.split), problem.a.shape
    is_used = packed.any(axis=(2, 3))
    used = ", \\\n".join(f'    "{"".join(row)}"' for row in np.where(is_used, "#", "."))
    head = f"#define F64 {int(problem.size == 8)}\n#define USED {{ \\\n{used}}}\n"
    sizes = plan.sizes(m, k) | {"PASS": plan.slots}
    if plan.stages:
        sizes |= {"STAGES": plan.stages, "TOGETHER": plan.together}
    variant = problem.variant(plan.name(cores, k), plan.strategy, cores.width, "", head, **sizes)
    return variant | plan.launch(problem, cores, {"a": packed})


def gathered(problem: Problem, cores: Cores, order: Sequence[int], plan: Dense) -> Variant:
    """Return the variant in which each tile of rows multiplies only the columns of A that it uses.

    `order` lists A's rows so that neighbours use the same columns.
    """
    m, k = problem.a.shape
    a = np.vstack([problem.a, np.zeros(k)])  # row -1 is zeros
    rows: Array = np.array([*order, *[-1] * (-m % (plan.split * cores.rows))]).reshape(-1, cores.rows)
    rows = rows[np.argsort(-a[rows].any(axis=1).sum(axis=1), kind="stable")].reshape(-1, plan.split, cores.rows)
    packed, sources = [], []
    for slot in rows:
        needs = [np.flatnonzero(a[tile].any(axis=0)) for tile in slot]
        count = 4 * max(-(-max(map(len, needs)) // 4), 1)
        lists = np.array([_spread(own, count) for own in needs])
        values = np.vstack([a[tile][:, own] * (own >= 0) for tile, own in zip(slot, lists, strict=True)])
        packed.append(fragments(values, cores, plan.split)[0])
        lists = np.where(lists < 0, lists.max(axis=1, keepdims=True).clip(0), lists)
        sources.append(lists.reshape(plan.split, -1, 4).swapaxes(0, 1))
    head = f"#define F64 1\n#define LENGTHS {{{', '.join(str(len(own)) for own in packed)}}}\n"
    tables = {"rows": rows.astype(np.int32), "sources": np.concatenate(sources).astype(np.int32)}
    launch = plan.launch(problem, cores, {"a": np.concatenate(packed), **tables})
    return problem.variant(plan.name(cores, k), "gathered", 2, "", head, **plan.sizes(m, k)) | launch


def _spread(columns: Array, count: int) -> list[int]:
    """Return the columns padded with -1 to `count`, ordered so that each step of four reads from all LDS banks.

    Where it can, column j takes a position that equals j modulo 4.
    """
    places, others = [-1] * count, []
    for column in map(int, columns):
        if free := [place for place in range(column % 4, count, 4) if places[place] < 0]:
            places[free[0]] = column
        else:
            others.append(column)
    return [others.pop() if place < 0 and others else place for place in places]


def looped(problem: Problem, order: Sequence[int], rows: int, width: int = 1, lanes: int = 256) -> Variant:
    """Return the portable variant, which loops over a table of A's values, `rows` rows at a time.

    `order` lists A's rows so that neighbours use the same columns.
    """
    m, k = problem.a.shape
    groups = np.pad(problem.a[[*order]], ((0, -m % rows), (0, 0))).reshape(-1, rows, k).swapaxes(1, 2)
    needed, places = groups.any(axis=2), [*order, *[-1] * (-m % rows)]
    starts = len(places) + len(groups) + 1 + np.cumsum([0, *needed.sum(axis=1)])
    index = np.concatenate([places, starts, np.nonzero(needed)[1]]).astype(np.int32)
    values = groups[needed] if needed.any() else np.zeros(1, problem.a.dtype)
    return problem.variant(f"looped{rows}_w{width}", "looped", width, GROUPS=len(groups), ROWS=rows, LANES=lanes) | {
        "grid": f"cdiv(n, {lanes * width}) * {len(groups)}",
        "block": lanes,
        "pass": [*ARGUMENTS, "index", "values"],
        "constants": {"index": index, "values": values},
    }


def looped_halves(problem: Problem, folded: Folded, order: Sequence[int], rows: int, width: int = 1) -> Variant:
    """Return the portable variant for a folded A, `rows` pairs of rows at a time. `order` is as in `looped`."""
    groups, pattern, lanes = [], folded.pattern, 256
    for top in range(0, len(order), rows):
        own = [*order[top : top + rows]]
        columns = np.flatnonzero(pattern[own].any(axis=0)).tolist() or [0]
        groups.append(folded.take(Part(own, columns), rows, len(columns)))
    starts = np.cumsum([0, *(len(group.source_signs) for group in groups)])
    index = [*(group.targets.ravel() for group in groups), starts, *(group.sources.T.ravel() for group in groups)]
    constants = {
        "index": np.concatenate(index).astype(np.int32),
        "values": np.concatenate([np.vstack([group.source_signs, *group.halves]).T for group in groups]).ravel(),
        "signs": np.array([group.target_signs for group in groups]),
    }
    sizes = {"GROUPS": len(groups), "ROWS": rows, "LANES": lanes}
    return problem.variant(f"looped_halves{rows}_w{width}", "looped_halves", width, "", "", **sizes) | {
        "grid": f"cdiv(n, {lanes * width}) * {len(groups)}",
        "block": lanes,
        "pass": [*ARGUMENTS, *constants],
        "constants": constants,
    }
