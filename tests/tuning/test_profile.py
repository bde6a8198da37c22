"""`doit profile`."""

import re
import sys

import pytest
from support import kernel
from support.paced import COST, paced
from support.summing import WAIT, summing
from support.transposing import SOUND, transposing

from hipkiln.chips.catalogue import chips
from hipkiln.console.profile import describe_profile
from hipkiln.pipeline.compile import BuildRun
from hipkiln.pipeline.gate import GateRun
from hipkiln.pipeline.profile import profile
from hipkiln.plan.units import Scope
from hipkiln.profiling import advice

# Writes what rocprofv3's manual says that it writes. It has no counter of matrix instructions, like RDNA.
ROCPROF = """\
#!{python}
import os, subprocess, sys
_, _, name, _, _, _, folder, _, *command = sys.argv
if name in ["SQ_INSTS_MFMA", *os.environ.get("LACKS", "").split()]:
    sys.exit("unknown counter")
subprocess.run(command, check=True)
os.makedirs(f"{{folder}}/host")
values = {{"FETCH_SIZE": 3, "WRITE_SIZE": 1, "L2CacheHit": 75, "SQ_INSTS_VALU": 40}}
values |= {{"TCC_HIT_sum": 9, "TCC_MISS_sum": 1}}
value = values[name] * {scale}
with open(f"{{folder}}/host/1_counter_collection.csv", "w") as file:
    print("Kernel_Name,Counter_Name,Counter_Value,Start_Timestamp,End_Timestamp", file=file)
    print(f"__amd_rocclr_copyBuffer,{{name}},999,0,9\\nk,{{name}},{{value}},1000,3048", file=file)
"""


def test_without_hardware_it_advises_from_counters_and_says_so(project):
    output = transposing(project, SOUND.replace("[33]", "[32]")).doit("profile:gfx1201:k")
    assert "lever      LDS padding" in output
    assert "there is no gfx1201 GPU here. No time here is measured" in output
    assert "it has no 'bench' shape. So these levers are rules of thumb" in output
    assert "LDS padding" not in transposing(project).doit("profile:gfx1201:k")
    assert "name a kernel" in project.doit("profile:gfx1201", ok=False)


GEMV = """
    float sum = 0; const float4* row = a + blockIdx.x * 1024;
    _Pragma("unroll 4") for (int i = threadIdx.x; i < 1024; i += 32)
        sum += row[i].x * x[i].x + row[i].y * x[i].y + row[i].z * x[i].z + row[i].w * x[i].w;
    y[blockIdx.x] = sum;"""
REREAD = """
    float sum = 0;
    _Pragma("unroll 8") for (int i = threadIdx.x; i < 1024; i += 32) sum += x[i].x * x[i].y + x[i].z * x[i].w;
    y[blockIdx.x] = sum;"""
PRODUCT = """
    float v[8] = {1, 2, 3, 4, 5, 6, 7, 8}, w = x[threadIdx.x].x;
    _Pragma("unroll 16") for (int i = 0; i < 256; i++) for (float& each : v) each = each * w + w;
    y[blockIdx.x] = v[0] + v[1] + v[2] + v[3] + v[4] + v[5] + v[6] + v[7];"""


def test_a_lever_is_suggested_only_if_it_gains_on_the_model(project):
    def list_levers(name):
        gate = GateRun(BuildRun(project.open_session()), gpus=())
        gate.build.run(Scope(("gfx1201",)))
        (found,) = profile(gate, gate.session.project.plan["gfx1201"][name], None)
        return re.findall(r"(?m)^  lever +([^:\n]+)", describe_profile(found))

    summing(project, WAIT)
    assert "K depth" in list_levers("k")
    bodies = {"gemv": GEMV, "reread": REREAD, "product": PRODUCT}
    entry = "{args: {a: 'f32[m, 4096]', x: 'f32[4096]', y: 'out f32[m]', m: i32}, bench: {m: 16384}, grid: m, block: 32"
    project.manifest("\n".join(f"{name}: {entry}, cost: {{bytes: m, flops: 99 * m}}}}" for name in bodies))
    for name, body in bodies.items():
        project.source(f"{name}.hip", kernel(name, body, "const float4* a, const float4* x, float* y, int m"))
    assert list_levers("gemv") == ["none gains on the model"]  # each wave reads x again, but memory is the limit
    assert list_levers("reread") == ["rows for each wave"]
    assert list_levers("product")[0] == "matrix cores"


@pytest.mark.usefixtures("card")
@pytest.mark.thorough
def test_it_wraps_rocprofv3_and_takes_zeros_for_no_answer(project, monkeypatch):
    assert "rocprofv3 was not found" in paced(project, keys=COST).doit("profile:gfx1201:k")
    monkeypatch.setenv("PATH", str(project.root), prepend=":")
    project.write("rocprofv3", ROCPROF.format(python=sys.executable, scale=1)).chmod(0o755)
    output = project.doit("profile:gfx1201:k")
    for part in ("achieved bandwidth: 2 GB/s, 4,096 bytes", "hit rate: 75%", "0 matrix and 40 vector", "roofline"):
        assert part in output
    assert "on gfx1201, FETCH_SIZE misses reads" in output
    output = project.doit("profile:gfx1201:k", LACKS="WRITE_SIZE L2CacheHit")
    for part in ("achieved bandwidth: not reported", "no WRITE_SIZE for gfx1201", "hit rate: 90%"):
        assert part in output
    project.write("rocprofv3", ROCPROF.format(python=sys.executable, scale=0))
    output = project.doit("profile:gfx1201:k")
    assert (output.count("not reported"), output.count("stable_std")) == (3, 1)


@pytest.mark.parametrize(
    ("facts", "levers"),
    [
        ({}, []),
        ({"intensity": 100}, ["matrix cores"]),
        ({"intensity": 100, "has_matrix": True}, []),
        ({"threads": 32}, ["wave size"]),
        ({"spills": 3}, ["waves per EU"]),
        ({"limits": {"slots": 8, "vgprs": 2}}, ["waves per EU"]),
        ({"limits": {"slots": 8, "lds": 1}}, ["less LDS"]),
        ({"line_waste": 4}, ["coalescing"]),
        ({"line_waste": 4, "roofline": 0.9}, []),
    ],
)
def test_each_rule_of_thumb_has_its_symptom(facts, levers):
    plain = advice.KernelFacts(chips()["gfx942"], 64, 256, {"slots": 8}, 0, False)
    assert [name for name, _ in advice.list_hints(plain._replace(**facts))] == levers
