"""This project's kernels on AMD: what the gate does not say of them. All of it is static or emulated."""

import re

import numpy as np
import pytest
from support import REPOSITORY, USUAL_CACHE
from support.direct import ARCHS

from hipkiln import devices
from hipkiln.chips.catalogue import chips
from hipkiln.codegen import dispatch
from hipkiln.core import usercode
from hipkiln.project.project import load_project
from hipkiln.toolchains import disassembly as listing

UNBUILT = ("gfx90a", "gfx1010", "gfx1151", "gfx1200")  # by the fixture `library`
WIDE_LOAD = r"global_load_(b128|dwordx4)"


@pytest.fixture(scope="module")
def module(library):
    return library.dispatch()


def reference(name):
    return usercode.load(usercode.Function("kernels/reference.py", name), REPOSITORY)


def test_the_committed_dispatch_module_is_current():
    loaded = load_project(REPOSITORY)
    assert not list(dispatch.differences(loaded, dispatch.generate(loaded)))


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.thorough(*UNBUILT)
def test_no_route_spills(library, arch):
    if arch in UNBUILT:
        library.doit(f"compile:{arch}", HIPKILN_CACHE=USUAL_CACHE)
    cells = library.load().plan[arch].values()
    routed = {launch.file for cell in cells for route in cell.routes for launch in route.launches}
    rows = [row["resources"] for row in library.artifacts(arch) if row["file"] in routed]
    assert len(rows) == len(routed) > len(cells)
    assert not [row for row in rows if row["vgpr_spills"] or row["sgpr_spills"] or row["scratch_bytes"]]


@pytest.mark.parametrize(
    ("arch", "kernel", "variant", "instructions"),
    [
        ("gfx1100", "gemm_hfq4g256", "wmma_gfx11", ["v_wmma_f32_16x16x16_f16", WIDE_LOAD, "v_pk_fma_f16"]),
        ("gfx1201", "gemm_hfq4g256", "wmma_gfx12", ["v_wmma_f32_16x16x16_f16", WIDE_LOAD, "ds_load_b128"]),
        ("gfx942", "gemm_hfq4g256", "mfma", ["v_mfma_f32_16x16x16_f16", WIDE_LOAD, "ds_read_b128"]),
        ("gfx950", "gemm_hfq4g256", "mfma_k32", ["v_mfma_f32_16x16x32_f16"]),
        ("gfx906", "gemm_hfq4g256", "dot2", ["v_dot2_f32_f16"]),
        ("gfx1030", "gemm_hfq4g256", "dot2", ["v_dot2c?_f32_f16"]),
        ("gfx942", "gemv_hfq4g256", "wave64", ["v_dot4c?_i32_i8", "global_load_dwordx2", WIDE_LOAD]),
        ("gfx942", "gemv_hfq4g256", "mfma", ["v_mfma_i32_16x16x32_i8", WIDE_LOAD, "ds_write_b128"]),
        ("gfx1201", "gemv_hfq4g256", "prefetch", ["s_prefetch_data", "v_dot4_i32_iu8", "global_load_b64"]),
        ("gfx1010", "gemv_hfq4g256", "base", ["v_cvt_f32_ubyte3"]),
        ("gfx1100", "gemm_f16", "wmma_gfx11", ["v_wmma_f32_16x16x16_f16", WIDE_LOAD, "ds_store_b128", "ds_load_b128"]),
        ("gfx950", "gemm_f16", "mfma", ["v_mfma_f32_16x16x32_f16", WIDE_LOAD, "ds_read_b128"]),
        ("gfx1201", "attention_f16", "dim128", ["v_wmma_f32_16x16x16_f16", WIDE_LOAD]),
        ("gfx942", "attention_q8", "dim128", ["v_mfma_f32_16x16x16_f16", "global_load_dwordx2"]),
        ("gfx1201", "rmsnorm", "base", [WIDE_LOAD, "global_store_b128"]),
        ("gfx942", "softmax", "base", [WIDE_LOAD, "global_store_dwordx4"]),
        ("gfx1100", "attention", "dim128", [WIDE_LOAD]),
        ("gfx942", "pyfr_p4_tet_m132", "mfma", ["v_mfma_f64_16x16x4", WIDE_LOAD, "global_store_dwordx4"]),
    ],
)
def test_the_objects_have_the_instructions_that_were_meant(library, module, arch, kernel, variant, instructions):
    if arch in UNBUILT:
        library.doit(f"compile:{arch}:{kernel}", HIPKILN_CACHE=USUAL_CACHE)
    route = next(route for name, route in module.routes(kernel, arch).items() if re.match(rf"{variant}($|_kb)", name))
    text = "\n".join(listing.instructions(route.path.read_bytes(), route.symbol))
    assert [wanted for wanted in instructions if not re.search(wanted, text)] == []


def test_mfma_is_built_from_gfx90a_on_and_routed_from_gfx942(module):
    call = {"n": 64, "ldb": 64, "ldc": 64, "b": 256, "c": 512}
    routed = [module.select("pyfr_p4_tet_m132", arch, **call).variant[:4] for arch in ("gfx90a", "gfx942", "gfx950")]
    assert routed == ["loop", "mfma", "mfma"]
    assert any(name.startswith("mfma") for name in module.routes("pyfr_p4_tet_m132", "gfx90a"))


# The bound is on the bytes of the lines that are touched, over those that are used. A group of weights is 136 bytes,
# so it cannot be aligned to a line, and its head is loaded apart from its nibbles.
# Attention merges its pieces in loads of 16 bytes.
@pytest.mark.parametrize("arch", ["gfx942", "gfx1201"])
@pytest.mark.parametrize(
    ("kernel", "shapes", "scalars", "bound"),
    [
        ("rmsnorm", ["f4 2 4096", "f4 4096", "f4 2 4096"], {}, 1),
        ("softmax", ["f4 2 4096", "f4 2 4096"], {}, 1),
        ("rope", ["f4 2 8 128"], {}, 1),
        ("attention", ["f4 1 4 128", "f4 512 1 128", "f4 512 1 128", "f4 1 4 128"], {}, 1.25),
        ("attention_f16", ["f4 1 4 128", "f2 2048 1 128", "f2 2048 1 128", "f4 1 4 128"], {}, 1.25),
        ("gemm_f16", ["f2 128 256", "f2 128 256", "f4 128 128"], {}, 2),
        ("pyfr_p2_hex_m0", ["f8 27 256", "f8 54 256"], {}, 1),
        ("pyfr_p4_tet_m132", ["f8 105 512", "f8 35 512"], {}, 1.15),
        ("gemm_hfq4g256", ["u1 64 272", "f2 128 512", "f4 128 64"], {"k": 512}, 1.8),
        ("gemv_hfq4g256", ["u1 16 2176", "f4 4096", "f4 16"], {"k": 4096}, 2.5),
    ],
)
def test_accesses_are_coalesced(module, arch, kernel, shapes, scalars, bound):
    arrays = [np.zeros([*map(int, sizes)], dtype) for dtype, *sizes in map(str.split, shapes)]
    (device := devices.get(f"emulated:{arch}")).counts.clear()
    getattr(module, kernel)(*arrays, **scalars, device=device.name)
    used = device.counts["bytes_read"] + device.counts["bytes_written"]
    assert device.counts["cache_lines"] * chips()[arch].cache_line / used <= bound


@pytest.mark.parametrize("arch", ["gfx1201", "gfx942"])
def test_the_decoder_layer_matches_numpy(library, arch):
    assert "3 tokens" in library.python("examples/decoder_layer.py", "--device", f"emulated:{arch}")


def test_softmax_takes_masks_and_large_values(module):
    x = np.random.default_rng(0).normal(size=(3, 300)).astype("f4")
    x[0, 1:], x[1, :299:2], x[2] = -np.inf, -np.inf, 1e4 + 30 * x[2]
    module.softmax(x, y := np.empty_like(x), device="emulated:gfx1201")
    np.testing.assert_allclose(y, reference("softmax")(x)["y"], rtol=1e-4, atol=1e-30)


def test_the_packed_format_is_hipfires():
    weights = np.arange(256.0).reshape(1, 256) % 16 * 2 - 3
    packed = reference("pack_hfq4g256")(weights)
    assert (packed[0, :8].view("<f4").tolist(), packed[0, 8:10].tolist()) == ([2, -3], [0x10, 0x32])
    assert (reference("unpack_hfq4g256")(packed) == weights).all()


def test_the_8_bit_cache_is_hipfires():
    head = np.concatenate([np.arange(-127.0, 129, 8), np.zeros(32)]) / 4
    packed = reference("pack_q8")(head)
    assert (packed[:2].view("<f2").item(), packed[2:4].view("i1").tolist(), len(packed)) == (0.25, [-127, -119], 68)
    assert (reference("unpack_q8")(packed) == head).all()


@pytest.mark.parametrize("arch", ["gfx1030", "gfx1100", "gfx942"])
@pytest.mark.parametrize(("kind", "dtype", "width"), [("f16", "f2", 64), ("q8", "u1", 68)])
def test_attention_reads_what_was_appended_and_no_later_row(module, arch, kind, dtype, width):
    rng, device = np.random.default_rng(0), f"emulated:{arch}"
    keys, values = rng.standard_normal((2, 3, 2, 64), "f4")
    keys[0], values[1] = 0, 0  # a block of zeros has no scale
    cache = np.full((2, 5, 2, width), np.nan if kind == "f16" else 255, dtype)
    for position in range(3):
        query = rng.standard_normal((2, 3, 64), "f4")
        rows = keys[position], values[position], *cache[:, position]
        getattr(module, f"rope_append_{kind}")(query, *rows, position=position, device=device)
    getattr(module, f"attention_{kind}")(query, *cache[:, :3], y := np.empty_like(query), device=device)
    expected = reference("attention")(query, reference("rope")(keys, 0, 1e4)["x"], values)["y"]
    np.testing.assert_allclose(y, expected, atol=3e-3 if kind == "f16" else 3e-2)


def test_attention_takes_scores_far_beyond_f16(module):
    rng = np.random.default_rng(0)
    query, (keys, values) = rng.integers(-999, 999, (1, 2, 64)).astype("f4"), rng.normal(size=(2, 900, 1, 64))
    keys, values = (300 * keys).astype("f2"), values.astype("f2")
    module.attention_f16(query, keys, values, y := np.empty_like(query), device="emulated:gfx1201")
    np.testing.assert_allclose(y, reference("attention")(query, keys, values)["y"], atol=1e-3)


@pytest.mark.parametrize("scale", [0, 2.0**-60, 1, 2.0**60])
@pytest.mark.parametrize("variant", ["wave64", "mfma"])
def test_whole_number_products_take_any_scale_and_a_large_outlier(module, scale, variant):
    rng = np.random.default_rng(0)
    a, x = reference("random_hfq4g256")(rng, 9, 1024), rng.standard_normal(1024, "f4")
    x[:256], x[300] = np.nextafter(np.float32(2), 0), 1000  # the first group gives the largest sums that there are
    a[0, 8:136] = 255
    module.gemv_hfq4g256(a, x * scale, y := np.empty(9, "f4"), variant=variant, device="emulated:gfx942")
    expected = reference("gemv_hfq4g256")(a, x, 9, 1024)["y"] * scale
    np.testing.assert_allclose(y, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("arch", ["gfx1201", "gfx942"])
@pytest.mark.parametrize("dim", [128, 256])
def test_a_block_takes_several_tiles_of_the_8_bit_cache(module, arch, dim):
    rng = np.random.default_rng(0)
    query, cache = rng.standard_normal((7, 2, dim), "f4"), reference("q8_cache")(rng, 131, 7, dim)
    module.attention_q8(query, **cache, y=(y := np.empty_like(query)), device=f"emulated:{arch}")
    np.testing.assert_allclose(y, reference("attention_q8")(query, **cache)["y"], atol=2e-3)


@pytest.mark.parametrize(
    ("arch", "variant", "k"), [("gfx1201", "base", 256), ("gfx942", "base", 256), ("gfx942", "mfma", 3072)]
)
def test_a_block_goes_through_many_batches_of_all_three_matrices(module, arch, variant, k):
    rng = np.random.default_rng(0)
    weights, (x, weight) = reference("qkv_weights")(rng, 603, 301, k), rng.standard_normal((2, k), "f4")
    outputs = {name: np.empty(rows, "f4") for name, rows in (("query", 603), ("key", 301), ("value", 301))}
    module.rmsnorm_qkv_hfq4g256(**weights, x=x, weight=weight, **outputs, variant=variant, device=f"emulated:{arch}")
    for name, expected in reference("rmsnorm_qkv_hfq4g256")(**weights, x=x, weight=weight, eps=1e-5).items():
        np.testing.assert_allclose(outputs[name], expected, atol=2e-5)


@pytest.mark.parametrize("arch", ["gfx1201", "gfx942"])
def test_the_4_bit_gemm_errs_little_more_than_weights_in_f16_would(module, arch):
    rng = np.random.default_rng(0)
    a, x = reference("random_hfq4g256")(rng, 281, 512), rng.standard_normal((22, 512)).astype("f2")
    module.gemm_hfq4g256(a, x, y := np.empty((22, 281), "f4"), k=512, device=f"emulated:{arch}")
    weights = reference("unpack_hfq4g256")(a)
    exact, rounded = (x.astype("f8") @ each.T for each in (weights, weights.astype("f2")))
    assert np.std(y - exact) < 1.6 * np.std(rounded - exact)  # the scale's own rounding makes it the root of 2
