"""The host's time for one launch of a tiny kernel on an NVIDIA GPU, beside CuPy and the bare driver call.

It needs PyTorch, CuPy and `doit compile:sm_90`. The contenders take turns, and each figure is a median of rounds.
"""

import itertools
import statistics
import sys
import timeit
from pathlib import Path
from typing import Any

import cupy
import numpy as np
import torch
from cuda.bindings import driver

sys.path.insert(0, str(Path(__file__).parent.parent))
CALLS, ROUNDS = 200, 300  # a round is short enough that the driver's queue never fills
CONTENDERS = {
    "bare cuLaunchKernel": "launch(function, 1, 1, 1, 256, 1, 1, 0, stream, parameters, 0)",
    "bound in advance": "bound()",
    "CuPy RawKernel": "raw((1,), (256,), (cx, cw, cy, one, cols, eps))",
    "checked, CuPy arrays": "dispatch.rmsnorm(cx, cw, cy)",
    "checked, PyTorch tensors": "dispatch.rmsnorm(x, w, y)",
    "checked, an address not seen before": "dispatch.rmsnorm(x, w, next(outputs))",
    "checked, a scalar or a shape not seen before": "dispatch.rmsnorm(x, w, y, eps=1e-5 + next(count) * 1e-20)",
}


def main() -> None:
    import dispatch

    cuda: Any = driver
    x, w, y = torch.randn(1, 64, device="cuda"), torch.randn(64, device="cuda"), torch.empty(1, 64, device="cuda")
    cx, cw, cy = map(cupy.asarray, (x, w, y))
    path = str(dispatch.select("rmsnorm").path)
    values = [*(np.array(t.data_ptr()) for t in (x, w, y)), np.array(1, "i4"), np.array(64, "i4"), np.array(1e-5, "f4")]
    table = np.array([value.__array_interface__["data"][0] for value in values])
    names = {
        "launch": cuda.cuLaunchKernel,
        "function": cuda.cuModuleGetFunction(cuda.cuModuleLoad(path.encode())[1], b"rmsnorm")[1],
        "stream": cuda.CUstream(0),
        "parameters": table.__array_interface__["data"][0],
        "raw": cupy.RawModule(path=path).get_function("rmsnorm"),
        "bound": dispatch.bind("rmsnorm", x, w, y),
        "outputs": itertools.cycle(torch.empty(10000, 1, 64, device="cuda").unbind()),
        "count": itertools.count(),
        "one": np.int32(1),
        "cols": np.int32(64),
        "eps": np.float32(1e-5),
    }
    names |= {"dispatch": dispatch, "x": x, "w": w, "y": y, "cx": cx, "cw": cw, "cy": cy}
    timers = {name: timeit.Timer(code, globals=names) for name, code in CONTENDERS.items()}
    times: dict[str, list[float]] = {name: [] for name in timers}
    expected = x * w * torch.rsqrt(x.square().mean() + 1e-5)
    for _, (name, timer) in itertools.product(range(ROUNDS), timers.items()):
        y.zero_()
        timer.timeit(1)
        torch.cuda.synchronize()
        assert "address" in name or torch.allclose(y, expected, atol=1e-5), name
        times[name].append(timer.timeit(CALLS) / CALLS * 1e6)
        torch.cuda.synchronize()
    medians = {name: statistics.median(samples) for name, samples in times.items()}
    print(f"{torch.cuda.get_device_name()}, Python {sys.version.split()[0]}, CuPy {cupy.__version__}")
    for name, median in medians.items():
        print(f"{median:6.2f} us  {median / medians['CuPy RawKernel']:5.2f} of CuPy  {name}")


if __name__ == "__main__":
    main()
