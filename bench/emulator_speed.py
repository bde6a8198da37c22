"""The emulator's speed on a large GEMV of this project, with every check and counter on. Run `doit` first."""

import argparse
import resource
import sys
import time
from pathlib import Path

import numpy as np
from common import machine

from hipkiln import devices

ROOT = Path(__file__).parent.parent
sys.path[:0] = [str(ROOT), str(ROOT / "kernels")]


def main() -> None:
    import reference

    import dispatch

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=4096)
    size = parser.parse_args().size
    rng = np.random.default_rng(0)
    a, x = reference.hfq4g256_weights(rng, size, size)["a"], rng.standard_normal(size, np.float32)
    expected = reference.gemv_hfq4g256(a, x, size, size)["y"]
    print(machine())
    for arch in ("gfx906", "gfx942", "gfx1030", "gfx1100", "gfx1201"):
        device = devices.get(f"emulated:{arch}")
        rates = []
        for _ in range(3):
            device.counts.clear()
            start = time.perf_counter()
            dispatch.gemv_hfq4g256(a, x, y := np.empty(size, np.float32), k=size, device=device.name)
            rates.append(device.counts["lane_instructions"] / (time.perf_counter() - start))
            np.testing.assert_allclose(y, expected, atol=1e-3)
        total = device.counts["lane_instructions"]
        print(f"{arch}: {np.median(rates) / 1e6:.0f} million lane-instructions a second, of {total / 1e6:.0f} million")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MB, the float64 reference included")


if __name__ == "__main__":
    main()
