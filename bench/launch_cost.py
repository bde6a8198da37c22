"""The host's time for a launch on an NVIDIA GPU, beside CuPy, and a token of an 8B-shaped model beside its graph.

It needs PyTorch, CuPy and `doit compile:sm_90`. Name other built checkouts to time their hipkiln in the same rounds.
The contenders take turns, and each figure is a median of rounds.
"""

import importlib
import itertools
import statistics
import sys
import time
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cupy
import numpy as np
import torch
from cuda.bindings import driver

CALLS, ROUNDS = 200, 200  # a round is short enough that the driver's queue never fills
PEERS = {
    "bare cuLaunchKernel": "launch(function, 1, 1, 1, 256, 1, 1, 0, stream, parameters, 0)",
    "bare, after reading the tensors": (
        "for t in (x, w, y): t.dtype, t.get_device(), t.shape, t.is_contiguous(), t.data_ptr()\n"
        "launch(function, 1, 1, 1, 256, 1, 1, 0, stream, parameters, 0)"
    ),
    "CuPy RawKernel": "raw((1,), (256,), (cx, cw, cy, one, cols, eps))",
}
CHECKED = {
    "bound in advance": "bound()",
    "repeated, PyTorch": "dispatch.rmsnorm(x, w, y)",
    "repeated, CuPy": "dispatch.rmsnorm(cx, cw, cy)",
    "new address": "dispatch.rmsnorm(x, w, next(outputs))",
    "new scalar": "dispatch.rmsnorm(x, w, y, eps=next(epsilons))",
    "new shape": "dispatch.rmsnorm(*next(shapes))",
    "stream=, device= and variant=": "dispatch.rmsnorm(x, w, y, stream=0, device='cuda:0', variant='base')",
}
UNSEEN = 10_000  # addresses, scalars or shapes before the first comes round again
LAYERS, WIDTH, HIDDEN, KV_HEADS, GROUP, DIM = 32, 4096, 14336, 8, 4, 128
FIRST_POSITION, TOKENS = 500, 30


class Model:
    """The decoder layers of a Llama-like model with 8B parameters, with random 4-bit weights."""

    def __init__(self) -> None:
        kv_width = KV_HEADS * DIM
        rows = {"wq": WIDTH, "wk": kv_width, "wv": kv_width, "wo": WIDTH, "gate": HIDDEN, "up": HIDDEN}
        self.layers = []
        for _ in range(LAYERS):
            layer = {name: make_matrix(count, WIDTH) for name, count in rows.items()}
            layer |= {"down": make_matrix(WIDTH, HIDDEN), "norm": torch.ones(WIDTH)}
            layer |= {name: torch.randn(1024, KV_HEADS, DIM) for name in ("keys", "values")}
            self.layers.append(layer)
        self.embedding = torch.randn(WIDTH)
        self.x, self.normed, self.query, self.mixed = torch.zeros(4, WIDTH)
        self.hidden = torch.zeros(HIDDEN)

    def view_buffers(self) -> tuple[Any, ...]:
        """Return the views of the work buffers, which are the same at every position."""
        heads = (KV_HEADS, GROUP, DIM)
        return (
            self.x[None],
            self.normed[None],
            self.query.view(1, -1, DIM),
            self.query.view(heads),
            self.mixed.view(heads),
        )

    def step(self, dispatch: Any, position: int, keeps_views: bool = False) -> None:
        """Run one token through the layers. Each makes all of its views anew, or only those of the key-value cache."""
        x, normed, query, mixed = self.x, self.normed, self.query, self.mixed
        x.copy_(self.embedding)
        views = self.view_buffers()
        for w in self.layers:
            x_row, normed_row, query_row, query_heads, mixed_heads = views if keeps_views else self.view_buffers()
            key, value, seen = w["keys"][position], w["values"][position], slice(position + 1)
            dispatch.rmsnorm(x_row, w["norm"], normed_row)
            dispatch.qkv_hfq4g256(w["wq"], w["wk"], w["wv"], normed, query, key.view(-1), value.view(-1))
            dispatch.rope(query_row, start=position)
            dispatch.rope(key[None], start=position)
            dispatch.attention(query_heads, w["keys"][seen], w["values"][seen], mixed_heads)
            dispatch.gemv_hfq4g256_residual(w["wo"], mixed, x)
            if not keeps_views:
                x_row, normed_row = x[None], normed[None]
            dispatch.rmsnorm(x_row, w["norm"], normed_row)
            dispatch.gate_up_hfq4g256(w["gate"], w["up"], normed, self.hidden)
            dispatch.gemv_hfq4g256_residual(w["down"], self.hidden, x)


class StandIn:
    """Takes the place of a dispatch module, and passes each call to a function, after the kernel's name."""

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function

    def __getattr__(self, kernel: str) -> Callable[..., None]:
        call = vars(self)[kernel] = partial(self._function, kernel)
        return call


def make_matrix(rows: int, columns: int) -> Any:
    """Return groups of 256 random weights, each group after its scale and its zero point."""
    groups = torch.randint(256, (rows, columns // 256, 136), dtype=torch.uint8)
    scale = 0.2 / columns**0.5
    groups[..., :8] = torch.tensor([scale, -7.5 * scale]).view(torch.uint8)
    return groups.view(rows, -1)


def import_dispatch(root: Path, model: Model) -> Any:
    """Return a checkout's dispatch module, on that checkout's hipkiln. A first token makes it import all it needs."""
    for name in [name for name in sys.modules if name.partition(".")[0] in ("hipkiln", "dispatch")]:
        del sys.modules[name]
    sys.path.insert(0, str(root.resolve()))
    dispatch = importlib.import_module("dispatch")
    dispatch.select("rmsnorm")
    model.step(dispatch, 0)
    return dispatch


def time_calls(modules: dict[str, Any]) -> None:
    cuda: Any = driver
    x, w, y = torch.randn(1, 64).cuda(), torch.randn(64).cuda(), torch.empty(1, 64).cuda()
    cx, cw, cy = map(cupy.asarray, (x, w, y))
    path = str(modules[""].select("rmsnorm").path)
    values = [*(np.array(t.data_ptr()) for t in (x, w, y)), np.array(1, "i4"), np.array(64, "i4"), np.array(1e-5, "f4")]
    table = np.array([value.__array_interface__["data"][0] for value in values])
    long_x, long_w, long_y = torch.randn(3, UNSEEN).cuda()
    sizes = itertools.product(range(1, 51), range(1, 1 + UNSEEN // 50))
    shapes = [(long_x[: m * n].view(m, n), long_w[:n], long_y[: m * n].view(m, n)) for m, n in sizes]
    outputs = torch.empty(UNSEEN, 1, 64).cuda().unbind()
    names = {
        "launch": cuda.cuLaunchKernel,
        "function": cuda.cuModuleGetFunction(cuda.cuModuleLoad(path.encode())[1], b"rmsnorm")[1],
        "stream": cuda.CUstream(0),
        "parameters": table.__array_interface__["data"][0],
        "raw": cupy.RawModule(path=path).get_function("rmsnorm"),
        "one": np.int32(1),
        "cols": np.int32(64),
        "eps": np.float32(1e-5),
    }
    names |= {"x": x, "w": w, "y": y, "cx": cx, "cw": cw, "cy": cy}
    timers = {name: timeit.Timer(code, globals=names) for name, code in PEERS.items()}
    for label, dispatch in modules.items():
        own = {
            "dispatch": dispatch,
            "bound": dispatch.bind("rmsnorm", x, w, y),
            "outputs": itertools.cycle(outputs),
            "epsilons": itertools.cycle([1e-5 + index * 1e-20 for index in range(UNSEEN)]),
            "shapes": itertools.cycle(shapes),
        }
        timers |= {name + label: timeit.Timer(code, globals=names | own) for name, code in CHECKED.items()}

    times: dict[str, list[float]] = {name: [] for name in timers}
    expected = x * w * torch.rsqrt(x.square().mean() + 1e-5)
    for _, (name, timer) in itertools.product(range(ROUNDS), timers.items()):
        y.zero_()
        timer.timeit(1)
        torch.cuda.synchronize()
        assert name.startswith(("new address", "new shape")) or torch.allclose(y, expected, atol=1e-5), name
        times[name].append(timer.timeit(CALLS) / CALLS * 1e6)
        torch.cuda.synchronize()
    assert torch.allclose(outputs[0], expected, atol=1e-5)
    report(times, "us", "CuPy RawKernel")


def time_tokens(modules: dict[str, Any], model: Model) -> None:
    """Time tokens from their first call until the GPU has finished. The graph stays at one position."""
    runs: dict[str, Callable[[int], object]] = {}
    for label, dispatch in modules.items():
        runs["token, every view made anew" + label] = partial(model.step, dispatch)
        runs["token, work buffers' views kept" + label] = partial(step_with_kept_views, model, dispatch)
    middle = FIRST_POSITION + TOKENS // 2
    model.step(list(modules.values())[-1], middle)
    expected = model.x.clone()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        model.step(modules[""], middle)
    model.x.zero_()
    graph.replay()
    torch.testing.assert_close(model.x, expected, rtol=0, atol=1e-3)  # two checkouts may round differently
    runs["token, as a graph"] = lambda position: graph.replay()
    bound: list[Callable[[], None]] = []
    model.step(StandIn(lambda *call, **keys: bound.append(modules[""].bind(*call, **keys))), middle)
    runs["token, all bound in advance"] = lambda position: [launch() for launch in bound]
    runs["token, its views alone"] = partial(model.step, StandIn(lambda *call, **keys: None))

    times: dict[str, list[float]] = {name: [] for name in runs}
    for position, (name, run) in itertools.product(range(FIRST_POSITION, FIRST_POSITION + TOKENS), runs.items()):
        torch.cuda.synchronize()
        start = time.perf_counter()
        run(position)
        torch.cuda.synchronize()
        times[name].append((time.perf_counter() - start) * 1e3)
    report(times, "ms", "token, as a graph")


def step_with_kept_views(model: Model, dispatch: Any, position: int) -> None:
    model.step(dispatch, position + TOKENS, keeps_views=True)  # at a position that no other contender has had


def report(times: dict[str, list[float]], unit: str, peer: str) -> None:
    medians = {name: statistics.median(samples) for name, samples in times.items()}
    for name, median in medians.items():
        print(f"{median:7.2f} {unit} {median / medians[peer]:6.2f}  {name}")


def main(other_checkouts: Sequence[str]) -> None:
    with torch.device("cuda"):  # only here, since a default device slows every use of a tensor
        model = Model()
    modules = {f" ({root})": import_dispatch(Path(root), model) for root in other_checkouts}
    modules = {"": import_dispatch(Path(__file__).parent.parent, model), **modules}
    print(f"{torch.cuda.get_device_name()}, Python {sys.version.split()[0]}, CuPy {cupy.__version__}")
    time_calls(modules)
    time_tokens(modules, model)


if __name__ == "__main__":
    main(sys.argv[1:])
