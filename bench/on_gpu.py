"""What the kernel benchmarks share on an NVIDIA GPU: PyTorch's clock, and the ceilings that `doit speed` uses."""

import json
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch

REPOSITORY = Path(__file__).resolve().parent.parent
Run = Callable[[], object]


def limits() -> Mapping[str, float]:
    """In a program of its own, or each of its fresh processes would import PyTorch."""
    return dict(json.loads(subprocess.check_output([sys.executable, REPOSITORY / "bench/gpu_ceilings.py"])))


def side_by_side(runs: Mapping[str, Run], rounds: int, launches: int = 1) -> dict[str, float]:
    """The median microseconds of each. They take turns, and each reading follows a run that keeps the GPU busy."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for _ in range(rounds):
        for name, run in runs.items():
            run()
            start.record()
            for _ in range(launches):
                run()
            end.record()
            end.synchronize()
            times[name].append(start.elapsed_time(end) * 1e3 / launches)
    return {name: statistics.median(own) for name, own in times.items()}


def graph_of(calls: Sequence[Run]) -> Run:
    calls[0]()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for call in calls:
            call()
    replay: Run = graph.replay
    return replay
