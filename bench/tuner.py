"""`doit tune` beside Kernel Tuner's exhaustive search, on an f32 GEMM of 192 candidates. It needs an NVIDIA GPU.

hipkiln starts with an empty cache, and its time includes the compiles and a correctness check of every candidate.
Kernel Tuner has its defaults, compiles with NVRTC, and checks nothing.
"""

import json
import math
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from common import DOIT, built_entrants, first_gpu, machine, measure, write_project

from hipkiln.timing import statistics, stopwatch

SIZE = 2048
PARAMS = {"BX": [16, 32], "BY": [8, 16], "TX": [1, 2, 4, 8], "TY": [1, 2, 4, 8], "DEPTH": [8, 16, 32]}
SOURCE = """
// A block of BX x BY threads makes a tile of C, each thread TX x TY of it, from DEPTH values of k at a time.
extern "C" __global__ void __launch_bounds__(BX * BY) gemm(const float* a, const float* b, float* c, int n) {
    constexpr int W = BX * TX, H = BY * TY;
    __shared__ float as[H][DEPTH], bs[DEPTH][W];
    const int x = threadIdx.x, y = threadIdx.y, left = blockIdx.x * W, top = blockIdx.y * H;
    float sums[TY][TX] = {};
    for (int k = 0; k < n; k += DEPTH) {
        for (int i = y * BX + x; i < H * DEPTH; i += BX * BY)
            as[i / DEPTH][i % DEPTH] = a[(top + i / DEPTH) * n + k + i % DEPTH];
        for (int i = y * BX + x; i < DEPTH * W; i += BX * BY) bs[i / W][i % W] = b[(k + i / W) * n + left + i % W];
        __syncthreads();
#pragma unroll
        for (int d = 0; d < DEPTH; ++d)
#pragma unroll
            for (int i = 0; i < TY; ++i)
#pragma unroll
                for (int j = 0; j < TX; ++j) sums[i][j] += as[y + i * BY][d] * bs[d][x + j * BX];
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < TY; ++i)
#pragma unroll
        for (int j = 0; j < TX; ++j) c[(top + y + i * BY) * n + left + x + j * BX] = sums[i][j];
}
"""
KERNEL = {
    "args": {"a": "f32[n, n]", "b": "f32[n, n]", "c": "out f32[n, n]", "n": "i32"},
    "assume": "n % 256 == 0",
    "reference": "reference.py:gemm",
    "cases": {"n": 256},
    "bench": {"n": SIZE},
    "params": PARAMS,
    "grid": "n // (BX * TX), n // (BY * TY)",
    "block": "BX, BY",
}


def write(root: Path, target: str) -> None:
    write_project(root, [target], {"gemm": KERNEL})
    (root / "kernels/src/gemm.hip").write_text(SOURCE)
    (root / "kernels/reference.py").write_text("def gemm(a, b):\n    return {'c': a.astype('f8') @ b}\n")


def peer() -> tuple[float, dict[str, float]]:
    """Its seconds, and the milliseconds that it measured for each candidate."""
    from kernel_tuner import tune_kernel

    a, b, c = np.random.default_rng(0).standard_normal((3, SIZE, SIZE), np.float32)
    start = time.perf_counter()
    results: Any = tune_kernel(
        "gemm",
        SOURCE,
        (SIZE, SIZE),
        [a, b, c, np.int32(SIZE)],
        dict(PARAMS),
        grid_div_x=["BX", "TX"],
        grid_div_y=["BY", "TY"],
        block_size_names=["BX", "BY"],
        lang="cupy",
        quiet=True,
    )[0]
    seconds = time.perf_counter() - start
    timed = (row for row in results if isinstance(row["time"], float | np.floating))
    return seconds, {"base" + "".join(f".{key}-{row[key]}" for key in PARAMS): row["time"] for row in timed}


def main() -> None:
    gpu = first_gpu()
    with tempfile.TemporaryDirectory() as name:
        write(root := Path(name), gpu.target)
        start = time.time()
        ours = measure([*DOIT, "tune"], root, HIPKILN_CACHE=str(root / "cache")).seconds
        compiling = next(root.glob("build/*/manifest.json")).stat().st_mtime - start
        print(*(root / "log.txt").read_text().splitlines()[-5:], sep="\n", flush=True)
        rows = json.loads(next(root.glob("baselines/*/gemm.tuning.json")).read_text())["rows"]
        winner = next(row["variant"] for row in rows if row["outcome"] == "won")
        theirs, times = peer()
        best = min(times, key=times.__getitem__)
        (found,) = built_entrants(root, gpu, "gemm")
        with stopwatch.started(root, gpu) as watch:
            new, old = zip(*(watch.sample([[found[winner], found[best]]], turn)[0] for turn in range(6)), strict=True)
    print(f"{gpu.product}, {machine()}; {math.prod(map(len, PARAMS.values()))} candidates, {len(times)} of them timed")
    print(f"Kernel Tuner {theirs:6.1f} s  {best}")
    print(f"hipkiln      {ours:6.1f} s  {winner}  ({ours / theirs:.2f} of its wall time; {compiling:.1f} s compiling)")
    print(f"hipkiln's winner against Kernel Tuner's, by Kernel Tuner's times: {times[winner] / times[best] - 1:+.1%}")
    print(f"and timed side by side in fresh processes: {statistics.paired(old, new)}")


if __name__ == "__main__":
    main()
