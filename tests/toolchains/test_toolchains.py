"""Finding compilers, and giving the bytes that they give."""

import os
import subprocess

import pytest
from support import kernel

from hipkiln.toolchains import embedded, hipcc
from hipkiln.toolchains.base import CompileJob

BODY = "assert(x); __half h = __float2half(expf(*x)); *x = __shfl_xor(__half2float(h), 1) + sizeof(size_t);"
SOURCES = {
    "plain": kernel(head="#include <hip/hip_fp16.h>", body=BODY),
    "early_define": "#define NDEBUG\n" + kernel(head="#include <hip/hip_fp16.h>", body=BODY),
    "early_switch": "#define HIP_ENABLE_WARP_SYNC_BUILTINS\n" + kernel(body="*x = __shfl_sync(~0ull, *x, 1);"),
    "harmless_define": "#define TILE_ROWS 4\n" + kernel(body="*x = TILE_ROWS;"),
    "through_header": '#include "common.h"\nextern "C" __global__ void k(float* x) { assert(x); *x = sinf(*x); }',
    # Functions that are not inlined show in which order the compiler met them.
    "calls": """#include <hip/hip_runtime.h>
        struct Base { __device__ virtual float f() = 0; };
        struct Derived : Base { __device__ float f() override { return 2; } };
        template <int N> __device__ __noinline__ float twice(float x) { assert(x); return N * tgammaf(x); }
        __device__ int counter;
        __global__ void first(Base** p) { *p = new Derived; printf("%d", atomicAdd(&counter, 1)); free(malloc(4)); }
        extern "C" __global__ void k(float* x, Base* p) { *x = twice<2>(*x) + twice<1>(x[1]) + p->f(); }""",
    "templates": """#include <hip/hip_runtime.h>
        #include <hip/hip_fp16.h>
        template <class T> __global__ void add(T* x) { x[threadIdx.x] = x[0] + x[blockIdx.x]; }
        template __global__ void add(float4*);
        template __global__ void add(__half2*);
        extern "C" __global__ void k(double* x) { atomicAdd(x, pow(x[1], sin(x[2])) + __shfl_down(x[3], 1)); }""",
    "no_include": 'extern "C" __attribute__((global)) void k(float* x) { *x = 1; }',
}
FLAGS = ["-DUNUSED=1", "-DNDEBUG", "-DNDEBUG -DOTHER", "-DNDEBUG -UNDEBUG", "-O1", "-O0", "-ffast-math", "-std=c++20"]


def plain_hipcc(project, row, arch):
    command = ["hipcc", "--genco", f"--offload-arch={arch}", *row["flags"], row["source"], "-o", "plain.out"]
    subprocess.run(command, cwd=project.root, check=True, capture_output=True)
    return (project.root / "plain.out").read_bytes()


def awkward_sources(project):
    project.source("common.h", "#ifndef COMMON_H\n#define COMMON_H\n#include <hip/hip_runtime.h>\n#endif\n")
    for name, text in SOURCES.items():
        project.source(f"{name}.hip", text)
    project.source("t.hip.j2", kernel(body="assert(x); *x = {{ wave_size }};", head='#include "common.h"'))
    rows = [f"{name}: {{symbol: k}}" for name in SOURCES] + ["t: {source: t.hip.j2, symbol: k}"]
    rows += [f"f{i}: {{source: plain.hip, symbol: k, flags: '{flags}'}}" for i, flags in enumerate(FLAGS)]
    project.manifest("\n".join([*rows, "w: {source: plain.hip, symbol: k, wave: 64}"]))


@pytest.mark.hipcc
@pytest.mark.thorough
def test_every_object_equals_plain_hipccs_whatever_its_defines(project, real_hipcc):
    awkward_sources(project)
    project.doit()
    assert hipcc.load(real_hipcc).facts.runs_steps_directly
    for row in project.artifacts():
        assert plain_hipcc(project, row, "gfx1201") == (project.root / "build/gfx1201" / row["file"]).read_bytes(), row


def test_every_object_equals_the_embedded_drivers_whatever_its_defines(project):
    awkward_sources(project)
    project.edit("kernels/manifest.yaml", "early_switch: {", "early_switch: {flags: -DHIP_ENABLE_WARP_SYNC_BUILTINS=, ")
    project.doit()
    for row in project.artifacts():
        command = [*embedded.load().make_driver_command("gfx1201", row["flags"]), "-x", "hip", row["source"]]
        subprocess.run([*command, "-o", "plain.out"], cwd=project.root, check=True, capture_output=True)
        assert (project.root / "plain.out").read_bytes() == (project.root / "build/gfx1201" / row["file"]).read_bytes()


def test_a_define_that_breaks_the_headers_fails_as_it_does_without_a_precompiled_one(project, each_toolchain):
    project.manifest("k:\n  defines: {T: float}\n  params: {UNUSED: [1, 2, 3]}")
    assert "3 failed" in project.doit(ok=False)


@pytest.mark.hipcc
@pytest.mark.thorough
def test_this_projects_kernels_build_with_hipcc(project, real_hipcc):
    project.with_library("pyfr_p3_tet_m3", "gemm_hfq4g256", "qkv_hfq4g256", "rope").matrix("gfx950", "gfx1201")
    project.doit()
    for arch in ("gfx950", "gfx1201"):
        for row in project.artifacts(arch)[::5]:
            assert plain_hipcc(project, row, arch) == (project.root / "build" / arch / row["file"]).read_bytes()


@pytest.mark.hipcc
def test_flags_that_hipcc_takes_from_the_environment_are_in_the_key(project, real_hipcc, monkeypatch):
    project.manifest("k: {defines: {VALUE: 1}}")
    project.source("k.hip", kernel(body="*x = VALUE;"))
    project.doit()
    first = project.hashes()
    monkeypatch.setenv("HIPCC_COMPILE_FLAGS_APPEND", "-DVALUE=2")
    assert project.built()
    assert project.hashes() != first
    assert (
        plain_hipcc(project, *project.artifacts(), "gfx1201")
        == (project.root / "build/gfx1201/k.base.hsaco").read_bytes()
    )


@pytest.fixture
def rocm(tmp_path):
    """A ROCm in a folder with a space: a hipcc script over a copy of the embedded clang's device libraries."""
    folder = tmp_path / "my rocm"
    (folder / "bin").mkdir(parents=True)
    subprocess.run(["cp", "-rL", embedded.prefix() / "lib/amdgcn/bitcode", folder], check=True)
    (folder / "bin/clang").write_text(f'#!/bin/sh\nexec "{embedded.tool("clang")}" "$@"\n')
    words = [
        word
        for word in embedded.load().make_driver_command("gfx906", [])[1:]
        if "-arch=" not in word and "lib-path" not in word
    ]
    quoted = " ".join(
        f'"{word}"' for word in [folder / "bin/clang", *words, f"--rocm-device-lib-path={folder}/bitcode"]
    )
    (folder / "bin/hipcc").write_text(f'#!/bin/sh\nshift\necho \'hipcc-cmd: {quoted}\' "$@"\nexec {quoted} "$@"\n')
    for name in ("clang", "hipcc"):
        (folder / "bin" / name).chmod(0o755)
    return folder


@pytest.mark.parametrize("part", ["bin/clang", "bitcode/oclc_isa_version_900.bc"])
def test_the_real_compiler_and_the_device_libraries_are_in_the_key(project, rocm, part):
    assert project.built(HIPKILN_TOOLCHAIN=str(rocm))
    assert not project.built(HIPKILN_TOOLCHAIN=str(rocm / "bin/hipcc"))
    with open(rocm / part, "a") as file:
        file.write("\n\n\n\n")
    assert "1 compiled" in project.doit(HIPKILN_TOOLCHAIN=str(rocm))


@pytest.mark.parametrize("variable", ["PATH", "ROCM_PATH", "HIP_PATH"])
def test_hipcc_is_found_without_assuming_a_prefix(rocm, monkeypatch, variable):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv(variable, str(rocm / "bin" if variable == "PATH" else rocm))
    assert next(hipcc.candidates()) == str(rocm / "bin/hipcc")


def test_a_rocm_from_pip_is_found(rocm, tmp_path, monkeypatch):
    rocm.rename(tmp_path / "_rocm_sdk_devel")
    monkeypatch.syspath_prepend(tmp_path)
    assert str(tmp_path / "_rocm_sdk_devel/bin/hipcc") in hipcc.candidates()


def test_a_hipcc_that_cannot_link_is_not_used_and_doctor_says_why(project, rocm):
    subprocess.run(["rm", "-r", rocm / "bitcode"], check=True)
    assert "cannot compile and link" in project.doit(ok=False, HIPKILN_TOOLCHAIN=str(rocm))
    assert "cannot compile and link" in project.cli("doctor", ROCM_PATH=str(rocm))
    assert "gfx1201   error" in project.cli("doctor", ok=False, HIPKILN_TOOLCHAIN=str(rocm))
    assert "give hipcc, embedded, or the path" in project.doit(ok=False, HIPKILN_TOOLCHAIN="embeded")


def test_a_compiler_too_old_for_an_arch_says_so_before_the_build(project, each_toolchain):
    project.write("arch_matrix.yaml", "version: 1\narchs: {gfx1201: , gfx1999: {like: gfx1201}}")
    output = project.doit(ok=False)
    assert output.index("is too old for gfx1999") < output.index(".  compile:gfx1201")
    project.edit("arch_matrix.yaml", "like", "optional: true, like")
    assert "gfx1999 blocked" in project.doit()


def test_an_optional_arch_without_its_compiler_is_blocked(project):
    broken = project.write("bin/nvcc", "#!/bin/sh\nexit 1\n")
    broken.chmod(0o755)
    path = f"{broken.parent}:{os.environ['PATH']}"
    project.write("arch_matrix.yaml", "version: 1\narchs: {gfx1201: , sm_90: {optional: true}}")
    for _ in range(2):
        assert "sm_90: blocked" in project.doit(PATH=path)
    project.matrix("gfx1201", "sm_90")
    assert "cannot compile" in project.doit(ok=False, PATH=path)


def test_a_toolchain_that_cannot_be_installed_is_a_clear_error(project, tmp_path):
    (tmp_path / "empty").mkdir()
    output = project.doit(
        ok=False, XDG_CACHE_HOME=str(tmp_path / "home"), HIPKILN_CONDA_CHANNEL=str(tmp_path / "empty")
    )
    assert "cannot install the embedded toolchain" in output


def test_the_embedded_toolchain_has_the_c_names_that_kernels_use(tmp_path):
    names = ("stdint.h", "cstdint", "math.h", "cassert", "hip/hip_fp16.h", "hip/hip_bf16.h", "hip/hip_fp8.h")
    body = (
        'assert(x); printf("%d", INT_MAX); *x = fminf(INFINITY, __bfloat162float(__float2bfloat16(*x))) + uint8_t(1);'
    )
    (tmp_path / "k.hip").write_text(kernel(head="\n".join(f"#include <{name}>" for name in names), body=body))
    toolchain = embedded.load()
    compiled = toolchain.compile(CompileJob(tmp_path, "gfx950", "k.hip", toolchain.adapt(())), tmp_path)
    assert (compiled.data[:4], compiled.messages) == (b"\x7fELF", "")


@pytest.mark.nvcc
def test_nvcc_builds_the_same_sources_reproducibly_and_they_are_checked(project):
    project.copy_example().doit("compile:sm_90")
    assert project.hashes("sm_90") == project.hashes_from_scratch("sm_90")
    project.edit("kernels/src/reduce.h", "step > 0", "step > 1")
    assert project.built("compile:sm_90") == {"sm_90:row_sum:wave32"}
    project.edit("kernels/manifest.yaml", "cols: i32", "cols: i64")
    project.edit("kernels/src/fill.hip", "i < n", "false")
    output = project.doit("compile:sm_90", ok=False)
    assert "'cols' in 'args' is a value of 8 bytes" in output
    assert "empty body" in output
