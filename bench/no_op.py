"""A run with nothing to do, beside a bare doit run with as many empty up-to-date tasks.

    python bench/no_op.py [--variants 2000 --variants 20000]

Every kernel has its own manifest entry, arguments and two variants, on ten archs. They share ten source files,
which keeps the set-up short: the objects come from the cache, but each is stored and checked by itself.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from common import ARCHS, DOIT, machine, measure, write_project

SOURCE = """#include <hip/hip_runtime.h>
extern "C" __global__ void scale(float* x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] *= STEP + %d;
}
"""
BARE = """DOIT_CONFIG = {"reporter": "zero"}
def task_empty():
    for index in range(%d):
        yield {"name": str(index), "actions": [lambda: None], "uptodate": [True]}
"""


def kernel(index: int) -> dict[str, object]:
    return {
        "source": f"scale{index % 10}.hip",
        "symbol": "scale",
        "args": {"x": "inout f32[n]", "n": "i32"},
        "grid": "cdiv(n, 64)",
        "block": 64,
        "variants": [
            {"name": "large", "when": f"n >= {100 + index}", "defines": {"STEP": 2}},
            {"name": "base", "defines": {"STEP": 3}},
        ],
    }


def compare(root: Path, variants: int, repeats: int) -> None:
    ours, bare = root / f"ours{variants}", root / f"bare{variants}"
    write_project(ours, ARCHS, {f"scale{index}": kernel(index) for index in range(variants // 20)})
    for index in range(10):
        (ours / f"kernels/src/scale{index}.hip").write_text(SOURCE % index)
    bare.mkdir()
    (bare / "dodo.py").write_text(BARE % variants)
    runs = [
        (measure(DOIT, ours, check=True, HIPKILN_CACHE=str(root / "cache")), measure(DOIT, bare))
        for _ in range(repeats + 1)
    ][1:]
    assert f"{variants} up to date" in (ours / "log.txt").read_text()
    mine, peer = (statistics.median(run[side].seconds for run in runs) for side in (0, 1))
    memory = max(run[0].megabytes for run in runs)
    print(
        f"{variants} variants: hipkiln {mine:.2f} s, {memory:.0f} MB; bare doit {peer:.2f} s; ratio {mine / peer:.2f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--variants", type=int, action="append")
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--keep", type=Path, help="work in this new folder, and leave it behind")
    options = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as name:
        for variants in options.variants or (2000, 20000):
            compare((options.keep or Path(name)).absolute(), variants, options.repeats)


if __name__ == "__main__":
    main()
