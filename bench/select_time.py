"""The time of `import dispatch` in a fresh interpreter, and of a warm `dispatch.select`, in this project."""

import statistics
import subprocess
import sys
import timeit
from pathlib import Path

from common import machine

ROOT = Path(__file__).parent.parent
IMPORT = "import time; start = time.perf_counter(); import dispatch; print(time.perf_counter() - start)"
CALLS = (
    "plain('rmsnorm', arch='gfx1201', cols=4096)",
    "dispatch.select('rmsnorm', arch='gfx1201', cols=4096)",
    "dispatch.select('gemv_hfq4g256', arch='gfx942:sramecc+:xnack-', k=4096)",
    "dispatch.select('gemm_f16', arch='gfx1201', k=4096, a=256, b=512)",
)


def main() -> None:
    print(machine())
    imports = [float(subprocess.check_output([sys.executable, "-c", IMPORT], cwd=ROOT)) for _ in range(15)]
    print(f"{statistics.median(imports) * 1e3:6.1f} ms  import dispatch")
    sys.path.insert(0, str(ROOT))
    setup = "import dispatch\ndef plain(kernel, arch, **scalars): pass"
    for call in CALLS:
        print(f"{statistics.median(timeit.repeat(call, setup, number=100_000, repeat=15)) * 1e4:6.0f} ns  {call}")


if __name__ == "__main__":
    main()
