"""Structs, vectors, variables and template instances, from the manifest to the launch."""

import json
import shutil
import textwrap
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from support import REPOSITORY, Project, exported
from support.cards import Card, TimingCard
from support.contents import open_build, read_contents

from hipkiln.build.builder import Builder
from hipkiln.errors import KilnError
from hipkiln.package import header, routes
from hipkiln.plan.units import units_of_arch

SOURCE = REPOSITORY / "tests/projects/signatures"
MANIFEST = "kernels/manifest.yaml"
EMULATED = {"device": "emulated:gfx1201"}


@pytest.fixture(scope="module")
def built(tmp_path_factory, headers):
    """The project, built for gfx1201 and checked. It is shared, so a test must not change it."""
    project = Project(tmp_path_factory.mktemp("signatures") / "project").copy(SOURCE)
    project.matrix("gfx1201")
    project.cache = shutil.copytree(headers, project.root.with_name("cache"))
    project.doit("compile", "dispatch", "gate", HIPKILN_TOOLCHAIN="embedded", HIPKILN_CACHE=str(project.cache))
    return project


@pytest.fixture
def copy(built, tmp_path, monkeypatch):
    monkeypatch.setenv("HIPKILN_CACHE", str(built.cache))
    project = Project(tmp_path / "project")
    shutil.copytree(built.root, project.root, dirs_exist_ok=True)
    return project


def list_build_errors(project, arch="gfx1201"):
    loaded = project.load()
    artifacts, compilers = open_build(loaded)
    builder = Builder(loaded, compilers, artifacts)
    return [error for unit in units_of_arch(loaded.plan, arch) if (error := builder.build(unit).error)]


def test_the_gate_runs_every_kernel_against_its_reference(built):
    assert [row["status"] for row in built.results().values()] == ["passed"] * 6


def test_the_gate_fails_a_wrong_field_and_a_wrong_variable(copy):
    copy.edit("kernels/src/structs.hip", "+ p.shift", "- p.shift")
    copy.edit("kernels/src/variables.hip", "atomicAdd(&positives, 1)", "atomicAdd(&positives, 2)")
    copy.doit("gate", ok=False)
    failures = {name: row["detail"] for name, row in copy.results().items() if row["status"] == "failed"}
    assert list(failures) == ["gfx1201:blend:base", "gfx1201:convolve:base"]
    assert "positives" in failures["gfx1201:convolve:base"]


def test_blame_follows_an_output_into_its_variable(copy):
    assert "It was last written by block " in copy.cli("blame", "gfx1201:convolve", "positives[0]")


BUILD_FAULTS = [
    ("{low: i16, high: i16}", "{high: i16, low: i16}", "p.clamp.low, at byte 64 of argument 2 of blend, is where"),
    (
        "offset: f64",
        "offset: i64",
        "p.offset, at byte 16 of argument 2 of blend, is f64, but 'p_offset' in 'args' is i64",
    ),
    ("offset: f64", "offset: f32", "is a value of 8 bytes, but 'p_offset' in 'args' is a value of 4 bytes"),
    ("        n: i32\n", "        n: u32\n", "is i32, but 'p_n' in 'args' is u32"),
    ("        offset: f64\n", "        padding: u8x11\n        offset: f64\n", "takes 12 arguments and fields, but"),
    ("        shift: i8 = -3\n", "", "\n      clamp:\n        low: i16\n        high: i16\n      y: inout f32[...]\n"),
    ('{x: "f32[p.n]", w', '{x: "f16[p.n]", w', "is a pointer to f32, but 'p_terms_0_x' in 'args' is an array of f16"),
    ('{x: "f32[p.n]", w', '{x: "out f32[p.n]", w', "is a pointer to const"),
    ("d: dim3", "d: float3", "d.x, at byte 0 of argument 3 of vectors, is u32, but"),
    ("h: half2", "h: bfloat162", "is f16, but 'h_x' in 'args' is bf16"),
    ("v: i32x3", "v: i32x4", "\n    f: float4\n    d: uint3\n    h: half2\n    s:\n      v: i32x3\n"),
    ("ceil_log2(d)", "2.0", "divisor.y, at byte 4 of argument 2 of divide, is u32, but '2.0'"),
    ("ceil_log2(d), ", "", "takes 4 arguments and fields, but 'pass' has 3"),
    ("taps: f32[count]", "taps: f32[9]", "the variable filter::taps has 8 elements of f32, but taps has 9"),
    ("taps: f32[count]", "taps: i32[count]", "holds f32, but taps is an array of i32"),
    ("taps: f32[count]", "taps: out f32[count]", "is __constant__, so no kernel writes it"),
    ("filter::taps", "filter::tap", "variable 'filter::tap' (did you mean 'filter::taps'?)"),
    ("      count: i32", "      count: i64", "\n  variables:\n    count: i32"),
    (
        "first: i8 = 0, gain: f32",
        "gain: f32, first: i8 = 0",
        "settings.first, at byte 0 of the variable settings, is where",
    ),
    (
        "scale<half, 4, (Mode)1>",
        "scale<half, 8, 1>",
        "instantiates scale<float, 4u, (Mode)0>, scale<__half, 4u, (Mode)1>)",
    ),
    ("2 * FACTOR,", "2 * FACTORS,", "use of undeclared identifier 'FACTORS'"),
]


@pytest.mark.parametrize(("old", "new", "message"), BUILD_FAULTS)
def test_a_wrong_declaration_fails_the_build(copy, old, new, message):
    copy.edit(MANIFEST, old, new)
    (error,) = list_build_errors(copy)
    assert message in error


def test_only_pass_may_fill_a_struct_with_plain_arguments(copy):
    declaration = 'divide: {source: structs.hip, args: {y: "out u32[8]", a: u32, b: u32, c: u32}'
    copy.manifest(declaration + "}")
    (error,) = list_build_errors(copy)
    assert "divisor.x, at byte 0 of argument 2 of divide, is where 'args' has 'a'" in error
    copy.manifest(declaration + ", pass: [y, a, b, c]}")
    assert not list_build_errors(copy)


def test_a_change_to_a_struct_in_the_source_is_noticed(copy):
    copy.edit("kernels/src/structs.hip", "short low, high;", "short high, low;")
    copy.edit("kernels/src/variables.hip", "__constant__ int count", "static __constant__ int count")
    reordered, hidden = list_build_errors(copy)
    assert reordered.startswith("kernels/manifest.yaml:3: kernels/src/structs.hip: p.clamp.high, at byte 64")
    assert "the variable count is static" in hidden


def test_init_declares_the_variables_that_the_source_leaves_unset(project):
    shutil.rmtree(project.root)
    project.write("src/variables.hip", (SOURCE / "kernels/src/variables.hip").read_text())
    project.cli("init", "src", "--arch", "gfx1201")
    variables = yaml.safe_load((project.root / MANIFEST).read_text())["kernels"]["convolve"]["variables"]
    assert list(variables) == ["filter::taps", "settings", "count", "positives"]
    assert (variables["filter::taps"], list(variables["settings"])) == ("f32[8]", ["first", "gain", "y"])
    assert not list_build_errors(project)


def test_init_guesses_a_launch_for_a_kernel_that_uses_the_members_of_classes(project):
    shutil.rmtree(project.root)
    source = """struct Table { static __constant__ float scale; };
        __constant__ float Table::scale;
        template <class T> struct Holder { static __device__ T bias; };
        template <class T> __device__ T Holder<T>::bias;
        extern "C" __global__ void fill(float* y) { y[threadIdx.x] = Table::scale + Holder<float>::bias; }"""
    project.write("src/fill.hip", source)
    project.cli("init", "src", "--arch", "gfx1201")
    entry = yaml.safe_load((project.root / MANIFEST).read_text())["kernels"]["fill"]
    assert (entry["guessed"], entry["variables"]) == (True, {"Table::scale": "f32", "bias": "inout f32[1]"})
    assert not list_build_errors(project)


@pytest.mark.nvcc
def test_nvcc_describes_the_same_layout(copy):
    copy.matrix("gfx1201", "sm_90")
    copy.doit("compile")
    amd, nvidia = ([row["resources"].get("layout") for row in copy.artifacts(arch)] for arch in ("gfx1201", "sm_90"))
    assert amd == nvidia


@pytest.mark.hipcc
def test_hipcc_describes_the_layout_too(project, real_hipcc):
    project.copy(SOURCE).matrix("gfx1201")
    project.doit("compile", "dispatch", "gate")
    assert [row["status"] for row in project.results().values()] == ["passed"] * 6


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("args: {p: {n: i32}, p_n: i32}", "a second argument, field or variable is named 'p_n'"),
        ("args: {p_n: i32, p: {n: i32}}", "the field p.n is called 'p_n', which is taken"),
        ("args: {p: {2x: i32}}", "'2x' is no name of a field"),
        ("args: {p: {n: float}}", "(did you mean 'f32'?)"),
        ("args: {x: 'float4[n]'}", "write it like 'f32[n, 4]'"),
        ("args: {v: f32x2000}", "must have from 1 to 1024 elements"),
        ("args: {d: dim3, x: 'f32[d]'}", "which has fields: name one, as in d_x"),
        ("args: {d: dim3}, pass: d + 1", "computes with a struct"),
        ("args: {d: dim3}, cases: {d: [1, 2, 3, 4]}", "'d_3' is no scalar"),
        ("args: {d: dim3}, cases: {d: [1], d_x: 1}", "gives d_x twice"),
        ("variables: {a: f32}", "'variables' needs 'args' too"),
        ("args: {}, variables: {a.b: f32}", "is no name of a variable"),
    ],
)
def test_a_fault_in_the_manifest_is_named_with_its_line(tmp_path, keys, message):
    project = Project(tmp_path / "project")
    project.manifest(f"k: {{{keys}}}")
    assert project.faults().startswith("kernels/manifest.yaml:3: ")
    assert message in project.faults()


def test_a_struct_is_given_whole_or_field_by_field(built):
    module = built.dispatch()
    x, y = np.arange(-4, 4, dtype="f4"), np.empty(8, "f4")
    terms = [{"x": x, "weight": 3}, SimpleNamespace(x=x, weight=None)]
    by_keyword = {"p_terms_0_x": x, "p_terms_0_weight": 3, "p_terms_1_x": x, "p_clamp_low": -9, "p_clamp_high": 9}
    for launch in (
        lambda: module.blend({"offset": 1, "terms": terms, "clamp": (-9, 9), "y": y}, **EMULATED),
        lambda: module.blend((8, True, 1, 0, terms, np.array([-9, 9]), y, -3), **EMULATED),
        lambda: module.blend({"offset": 1}, p_y=y, **by_keyword, **EMULATED),
        module.bind("blend", {"offset": 1}, p_y=y, **by_keyword, **EMULATED),
    ):
        y[:] = 0
        launch()
        assert (y == (5 * x + 1).clip(-9, 9) / 2 - 3).all()
    for whole, message in (
        ({"ofset": 1}, "p has no field 'ofset'"),
        ({"clamp": (1, 2, 3)}, "p.clamp takes low, high"),
        ({"y": y}, "p.y is given twice"),
        ({}, "give p_offset="),
    ):
        with pytest.raises(TypeError, match=message):
            module.blend(whole, p_y=y, **by_keyword, **EMULATED)


def convolve(module, gain, put=np.array, get=np.asarray, **options):
    """Launch `convolve` with values of its own in every variable, and return the function that checks the outputs."""
    x, y, positives = put(np.ones(66, "f4")), put(np.zeros(64, "f4")), put(np.array([gain], "u4"))
    module.convolve(x, 64, put(np.full(3, gain, "f4")), None, {"gain": gain, "y": y}, positives, **options)
    return lambda: (get(y)[0], get(y)[63], get(positives)[0]) == (3 * gain**2, -3 * gain**2, gain + 64)


def test_threads_take_turns_with_the_variables_and_a_large_array_is_refused(built):
    module = built.dispatch()
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda gain: convolve(module, gain, **EMULATED)(), range(1, 40)))
    nine = np.ones(9, "f4")
    with pytest.raises(ValueError, match="taps has 36 bytes, but its variable holds 32"):
        module.convolve(nine, 1, nine, 9, {"gain": 1, "y": np.ones(1, "f4")}, np.ones(1, "u4"), **EMULATED)


class ForgetsToWait(Card):
    def hipStreamWaitEvent(self, real, thread, *inputs):
        pass


@pytest.mark.parametrize("card_type", [Card, ForgetsToWait])
def test_hip_streams_take_turns_and_a_capture_is_refused(built, plug_in, card_type):
    card = plug_in(card_type())
    text = """
        import dispatch, numpy as np, pytest
        from hip import hip
        from hipkiln import devices
        from hipkiln.runtime.arrays import View

        device = devices.get("hip:0")
        def put(array):
            device.upload(address := device.allocate(array.nbytes, ""), array.view("u1"))
            return View(address, array.dtype.name, array.shape, (1,), "hip:0")
        streams = [int(hip.hipStreamCreateWithFlags(hip.hipStreamNonBlocking)[1]) for _ in range(2)]
        x, calls = put(np.ones(66, "f4")), []
        for gain in range(4):
            settings = (0, gain, put(np.zeros(64, "f4")))
            calls.append((x, 64, put(np.full(3, gain, "f4")), 3, settings, put(np.zeros(1, "u4"))))
        for gain, call in enumerate(calls):
            dispatch.convolve(*call, stream=streams[gain % 2])
        assert "_variables1.hold" in dispatch.launch_source("convolve")
        hip.hipDeviceSynchronize()
        for gain, (*_, (_, _, y), positives) in enumerate(calls):
            device.download(y.address, first := np.empty(4, "u1"))
            device.download(positives.address, count := np.empty(4, "u1"))
            assert (first.view("f4")[0], count[0]) == (3 * gain**2, 64)
        with pytest.raises(ValueError, match="a graph cannot capture it"):
            device.capture(lambda: dispatch.convolve(*calls[0], stream=streams[0]), streams[0])
        """
    built.python("-c", textwrap.dedent(text))
    assert bool(card.faults) == (card_type is ForgetsToWait)


def test_structs_and_variables_are_timed_and_an_earlier_layout_is_timed_again(copy, plug_in):
    card = plug_in(TimingCard())
    copy.doit("baseline:gfx1201:convolve")
    (step,) = copy.rows("speed", "convolve")[0]["measured"]["recipe"]["steps"]
    assert [variable["size"] for variable in step["layout"]["variables"]] == [32, 4, 16, 4]
    copy.edit("kernels/src/variables.hip", "char first; float gain;", "char first; alignas(8) float gain;")
    copy.doit("speed:gfx1201:convolve")
    assert "same" in copy.results("speed", "speed")["gfx1201:convolve:base"]["detail"]
    assert not card.faults


def test_the_exports_pack_fields_as_the_runtime_does_and_refuse_variables(copy, tmp_path):
    for export in (routes, header):
        with pytest.raises(KilnError, match="convolve sets the variable filter::taps"):
            export.make_folder(read_contents(copy))
    text = (copy.root / MANIFEST).read_text()
    copy.write(MANIFEST, text[: text.index("  convolve:")])
    contents = read_contents(copy)
    data = json.loads(routes.make_folder(contents)["routes.json"])
    (tmp_path / "dispatch.h").write_bytes(header.make_folder(contents)["dispatch.h"])
    compiled = exported.Header(tmp_path / "dispatch.h", data["kernels"], tmp_path)
    for name in ("blend", "vectors", "divide"):
        rows = enumerate(data["kernels"][name]["scalars"], start=1)
        scalars = {row["name"]: index / 2 if row["type"] == "real" else index for index, row in rows}
        call = exported.Call(name, "gfx1201", "p", 4, None, scalars | ({"p_has_offset": 1} if name == "blend" else {}))
        answers = (
            exported.by_the_runtime(copy.dispatch(), call),
            exported.by_the_json(data, call),
            *compiled.answers([call]),
        )
        assert len({answer["steps"][0][9] for answer in answers}) == 1  # the bytes of the arguments


@pytest.mark.cuda
def test_on_an_nvidia_gpu(tmp_path):
    torch = pytest.importorskip("torch")
    project = Project(tmp_path / "project").copy(SOURCE)
    project.write("arch_matrix.yaml", "version: 1\narchs: {sm_90: {require: hardware}}\n")
    project.doit("compile", "dispatch", "gate")
    assert [row["status"] for row in project.results().values()] == ["passed"] * 6
    project.doit("speed:sm_90:convolve", ok=None)
    assert " us" in project.results("speed", "speed")["sm_90:convolve:base"]["detail"]

    module, streams, checks = project.dispatch(), [torch.cuda.Stream() for _ in range(4)], []
    arrays = {"put": lambda array: torch.from_numpy(array).cuda(), "get": lambda tensor: tensor.cpu().numpy()}
    for gain in range(1, 200):
        with torch.cuda.stream(streams[gain % 4]):
            checks.append(convolve(module, gain, **arrays))
    torch.cuda.synchronize()
    assert all(check() for check in checks)

    def blend(x):
        y = torch.empty_like(x)
        module.blend({"offset": 1.0, "terms": [(x, 3.0), {}], "clamp": (-9, 9), "y": y})
        return y

    x = torch.arange(-4.0, 4.0, device="cuda")
    assert torch.equal(torch.compile(blend, fullgraph=True, backend="aot_eager")(x), (3 * x + 1).clip(-9, 9) / 2 - 3)
    positives = torch.zeros(1, dtype=torch.uint32, device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        y = blend(x)
        with pytest.raises(ValueError, match="a graph cannot capture it"):
            module.convolve(x, 8, x[:1], 1, {"gain": 1, "y": y}, positives)
