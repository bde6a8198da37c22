"""The LLM kernels, as `dispatch` routes them, beside PyTorch. It needs an NVIDIA GPU and `doit compile:sm_90`.

Each figure is a median of graphs that go round 400 MB of weights. PyTorch's int4 kernel takes bf16 activations and
scales, with the same group of 256. Its attention takes an f16 query, and a cache with each head's tokens together.
The results go to standard output as JSON.
"""

import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import on_gpu
import quantized
import torch

sys.path.append(str(on_gpu.REPOSITORY))
import dispatch

FOOTPRINT = 400e6
LEAST_CALLS = 40  # in a graph, whose own start takes microseconds
Row = dict[str, Any]


def timed(**contenders: list[on_gpu.Run]) -> dict[str, float]:
    laps = {name: calls * -(-LEAST_CALLS // len(calls)) for name, calls in contenders.items()}
    times = on_gpu.side_by_side({name: on_gpu.graph_of(calls) for name, calls in laps.items()}, rounds=9)
    return {name: time / len(laps[name]) for name, time in times.items()}


def copies(tensor: Any) -> list[Any]:
    return [tensor.clone() for _ in range(int(FOOTPRINT // tensor.nbytes) + 1)]


def products(m: int, k: int, batches: list[int], read: float) -> Iterator[Row]:
    packed = quantized.make_hfq4g256(m, k)
    ours, tail = copies(packed), quantized.unpack_hfq4g256(packed[-64:]).double()
    nibbles = copies(torch._convert_weight_to_int4pack(torch.randint(256, (m, k // 2), dtype=torch.uint8), 8))
    scales = [torch.rand(k // 256, m, 2, dtype=torch.bfloat16) for _ in nibbles]
    halves = copies(torch.randn(m, k, dtype=torch.float16))
    scratch = {"slices": torch.empty(2**24)}
    for batch in batches:
        x, y = torch.randn(batch, k).half(), torch.empty(batch, m)
        one, coarse = x[0].float(), x.bfloat16()
        launch: Callable[[Any], None] = partial(dispatch.gemm_hfq4g256, x=x, y=y, scratch=scratch)
        if batch == 1:
            launch = partial(dispatch.gemv_hfq4g256, x=one, y=y[0])
        times = timed(
            hipkiln=[partial(launch, a) for a in ours],
            int4=[partial(torch._weight_int4pack_mm, coarse, a, 256, s) for a, s in zip(nibbles, scales, strict=True)],
            f16=[partial(torch.nn.functional.linear, x, a) for a in halves],
        )
        torch.testing.assert_close(y[:, -64:].double(), x.double() @ tail.T, rtol=0, atol=1e-2)
        yield {"m": m, "k": k, "batch": batch, **times, "of_read": packed.nbytes / times["hipkiln"] * 1e6 / read}


def attention(length: int, read: float) -> Row:
    """Time one token of 32 heads of 128 elements, over 8 key heads, with each format of the cache."""
    query, (keys, values) = torch.randn(8, 4, 128), torch.randn(2, length, 8, 128).half()
    scratch = {"partial": torch.empty(2**23), "stats": torch.empty(2**17)}
    kernels = {"f32": dispatch.attention, "f16": dispatch.attention_f16, "q8": dispatch.attention_q8}
    formats = {"f32": torch.Tensor.float, "f16": torch.Tensor.half, "q8": quantized.pack_q8}
    caches = {name: copies(torch.stack([convert(keys), convert(values)])) for name, convert in formats.items()}
    outputs = {name: torch.empty_like(query) for name in kernels}
    contenders: dict[str, list[on_gpu.Run]] = {
        name: [partial(kernel, query, cache[0], cache[1], outputs[name], scratch=scratch) for cache in caches[name]]
        for name, kernel in kernels.items()
    }
    sdpa = partial(torch.nn.functional.scaled_dot_product_attention, query.half().view(1, 32, 1, 128), enable_gqa=True)
    contenders["sdpa"] = [partial(sdpa, *cache.transpose(1, 2).contiguous()[:, None]) for cache in caches["f16"]]
    times = timed(**contenders)
    for name, y in outputs.items():
        widened = quantized.unpack_q8(caches[name][0]) if name == "q8" else caches[name][0]
        expected = quantized.attend(query, *widened)
        torch.testing.assert_close(y, expected, rtol=0, atol=3e-3 * float(expected.abs().max()))
    shares = {f"{name}_of_read": caches[name][0].nbytes / times[name] * 1e6 / read for name in kernels}
    return {"kernel": "attention", "length": length, **times, **shares}


def rows(count: int, cols: int, copy: float) -> Iterator[Row]:
    x, y, weight = torch.randn(count, cols), torch.empty(count, cols), torch.randn(cols)
    pairs: dict[str, tuple[on_gpu.Run, on_gpu.Run]] = {
        "rmsnorm": (partial(dispatch.rmsnorm, x, weight, y), partial(torch.rms_norm, x, [cols], weight, 1e-5)),
        "softmax": (partial(dispatch.softmax, x, y), partial(torch.softmax, x, 1)),
    }
    for name, (ours, theirs) in pairs.items():
        times = timed(hipkiln=[ours] * 4, pytorch=[theirs] * 4)
        torch.testing.assert_close(y, theirs(), rtol=1e-4, atol=1e-7)
        share = 2 * x.nbytes / times["hipkiln"] * 1e6 / copy
        yield {"kernel": name, "rows": count, "cols": cols, **times, "of_copy": share}


def main() -> None:
    limits = on_gpu.limits()
    torch.set_default_device("cuda")
    shapes = [(4096, 4096), (14336, 4096), (4096, 14336), (28672, 8192)]
    batches = [1, 16, 32, 64, 128, 256, 512]
    found = [row for m, k in shapes for row in products(m, k, batches if k == 4096 else [1], limits["read"])]
    found += [attention(length, limits["read"]) for length in (1024, 8192, 65536)]
    found += [row for cols in (2048, 8192, 32768) for row in rows(2**26 // cols, cols, limits["copy"])]
    print(json.dumps({"device": torch.cuda.get_device_name(), "limits": limits, "rows": found}))


if __name__ == "__main__":
    main()
