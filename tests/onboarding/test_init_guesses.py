"""`hipkiln init` guesses how kernels are launched, and the gate shows what the guesses find as leads."""

import runpy

import numpy as np
import pytest
import yaml
from support import REPOSITORY, USUAL_CACHE, Project

from hipkiln.onboarding.guessing import formulas, hints

CACHE = {"HIPKILN_CACHE": USUAL_CACHE, "HIPKILN_TOOLCHAIN": "embedded"}


@pytest.fixture(scope="module")
def guessed(tmp_path_factory):
    made = Project(tmp_path_factory.mktemp("guessed")).copy(REPOSITORY / "tests/projects/unlaunched")
    made.said = made.cli("init", "--arch", "gfx1100", "--arch", "gfx942", **CACHE)
    made.text = (made.root / "kernels/manifest.yaml").read_text()
    made.kernels = yaml.safe_load(made.text)["kernels"]
    made.doit("dispatch", "gate", **CACHE)
    made.reasons = {unit: row["reason"] for unit, row in made.results().items()}
    return made


def test_the_planted_bugs_are_the_only_leads_and_nothing_passes_or_fails(guessed):
    leads = {unit.removesuffix(":base") for unit, reason in guessed.reasons.items() if reason == "lead"}
    everywhere = {f"{arch}:{name}" for arch in ("gfx1100", "gfx942") for name in ("racy", "flip_tiled", "flip_quad")}
    assert leads == everywhere | {"gfx942:assumes_32_lanes"}
    assert {reason for unit, reason in guessed.reasons.items() if "looks_back" not in unit} == {"lead", "guessed"}
    assert {row["status"] for row in guessed.results().values()} == {"inconclusive", "blocked"}


def test_extents_directions_and_launches_are_formulas_of_the_scalars(guessed):
    axpy, two_rows, reverse = (guessed.kernels[name] for name in ("axpy", "two_rows", "reverse"))
    assert axpy["args"] == {"x": "f32[n]", "y": "inout f32[n]", "a": "f32", "n": "i32"}
    assert (axpy["guessed"], axpy["grid"], axpy["block"]) == (True, "cdiv(n, 256)", 256)
    assert [two_rows["args"][name] for name in "wxy"] == ["u8[m * k * 9 // 8]", "f32[k]", "out f32[m]"]
    assert (two_rows["grid"], two_rows["block"]) == ("cdiv(m, 2)", 64)
    assert (reverse["grid"], reverse["lds"]) == (1, "n * 4")
    assert guessed.kernels["amplify"]["args"] == {"rows": {"data": "f32[rows_n]", "n": "i32"}, "y": "out i8[rows_n]"}
    assert guessed.kernels["list_rows"]["args"]["rows"].startswith("out u64[")
    assert guessed.kernels["gather"]["block"] == 96
    assert guessed.kernels["flip"]["grid"] == ["cdiv(arg4, 16)", "cdiv(arg3, 16)"]
    assert guessed.kernels["tiles_of_16"]["grid"] == ["m", "cdiv(batch, 16)"]
    assert guessed.kernels["flat"]["grid"] == "cdiv(n, 256)"
    assert guessed.kernels["a_row_a_wave"]["grid"] == "cdiv(rows, 4) if wave_size == 64 else cdiv(rows, 8)"


def test_each_arch_gets_a_block_within_its_own_launch_bounds(guessed):
    negate = guessed.kernels["negate"]
    assert negate["block"] == "128 if wave_size == 64 else 512"
    assert negate["grid"] == "cdiv(n, 128) if wave_size == 64 else cdiv(n, 512)"
    assert "reference" in negate


def test_a_librarys_kernel_gets_room_for_each_archs_tile_and_no_comparison(guessed):
    assert guessed.kernels["sum_tile"]["args"]["x"] == "f32[1024]"
    assert "reference" not in guessed.kernels["sum_tile"]


def test_inputs_are_as_random_as_their_use_allows(guessed):
    functions = runpy.run_path(str(guessed.root / "kernels/guessed_inputs.py"))
    rng = np.random.default_rng(0)
    groups = functions["two_rows_inputs"](rng, m=64, k=2048)["w"].reshape(-1, 36)
    scales = np.abs(groups[:, :4].copy().view(np.float32))
    assert ((scales > 1e-3) & (scales < 1)).all()
    assert all(len(np.unique(column)) > 250 for column in groups[:, 4:].T)
    assert functions["root_inputs"](rng, n=99)["x"].min() > 0
    assert len(functions["pick_inputs"](rng)["addresses"]) == 3
    assert "inputs" not in guessed.kernels["axpy"]


def test_quantized_outputs_may_differ_in_a_few_of_the_elements_that_are_written(guessed):
    assert guessed.kernels["amplify"]["compare"] == "guessed_inputs.py:compare_quantized"
    compare = runpy.run_path(str(guessed.root / "kernels/guessed_inputs.py"))["compare_quantized"]
    before, index = np.zeros(10_000, np.int8), np.arange(10_000)
    expected = {"y": before + (index < 100)}
    assert not compare({"y": before + (index < 98)}, expected, y=before)
    assert compare({"y": before + (index < 90)}, expected, y=before) == ["10 of 10000 elements of y differ"]


def test_a_sibling_is_the_reference_only_if_it_computes_the_same(guessed):
    references = {name: keys["reference"].get("kernel") for name, keys in guessed.kernels.items() if "flip" in name}
    assert references == {"flip": None, "flip_relu": None} | dict.fromkeys(
        ["flip_v2", "flip_tiled", "flip_quad"], "flip"
    )


def test_a_kernel_that_no_guess_suits_keeps_its_todo(guessed):
    assert not {"guessed", "grid", "cases"} & guessed.kernels["looks_back"].keys()
    assert "# No guess ran clean: out-of-bounds read of 4 bytes at offset -4 of x" in guessed.text
    assert "Guessed a launch and a case for 20." in guessed.said


def test_a_confirmed_entry_passes_or_fails(guessed, project):
    project.copy(guessed.root)
    project.edit("kernels/manifest.yaml", "    guessed: true\n", "")
    project.doit("gate:gfx942", ok=False, **CACHE)
    statuses = {unit: row["status"] for unit, row in project.results().items()}
    assert (statuses["gfx942:two_rows:base"], statuses["gfx942:flip_tiled:base"]) == ("passed", "failed")


def test_the_file_of_inputs_is_never_overwritten(guessed, project):
    project.copy(guessed.root)
    (project.root / "kernels/manifest.yaml").unlink()
    assert "kernels/guessed_inputs.py exists" in project.cli("init", ok=False, **CACHE)


@pytest.mark.parametrize(
    ("host", "blocks", "grid", "constants"),
    [
        ("#define T 128\nk<<<(s + T - 1) / T, T>>>(x, s);", [(128, 1, 1)], ["(n + 128 - 1) // 128"], {}),
        ("dim3 b(32, 8), g(n / b.x, m); k<float, 2><<<g, b, 0, s>>>(x, n);", [(32, 8, 1)], ["n // 32", ""], {}),
        ("int t = 2 * 32u; hipLaunchKernelGGL((k<int>), dim3(3), t, 0, 0, x, t + 1);", [(64, 1, 1)], ["3"], {"n": 65}),
        ("dim3 t; t = dim3(8); j<<<1, t>>>(); t = dim3(4, 2); k<<<1, t>>>(x, n);", [(4, 2, 1)], ["1"], {}),
        ("int t = t + 1; k<<<ceil_div(n, 4), t>>>(x, n); other_k<<<1, 7>>>(x, 1);", [], ["cdiv(n, 4)"], {}),
    ],
)
def test_launch_sites_give_the_block_the_grid_and_constants(host, blocks, grid, constants):
    found = hints.read_hints("ns::k<float>", "", "", [host], ["", "n"])
    assert (found.launched_blocks, found.grids, found.constants) == (blocks, [grid], constants)


@pytest.mark.parametrize("formula", ["a * b * 17 // 32", "a * (b + 2 * c)", "a * b + 1", "a * a // c", "a + b - 3"])
def test_a_formula_is_recovered_from_measurements(formula):
    point = {"a": 32, "b": 64, "c": 4}
    size = formulas.fit_with_margin(lambda at: eval(formula, dict(at)), point, "abc", eval(formula, dict(point)))
    assert size.text == formula


def test_a_size_that_no_formula_predicts_stays_a_number():
    size = formulas.fit_with_margin(lambda at: max(at.values()), {"a": 32, "b": 32}, "ab", 32)
    assert (size.text, size.is_general) == ("32", False)
