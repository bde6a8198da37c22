"""Each trial passes on a sound card, and notices a planted fault of the runtime and a way round that fails."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import pytest
from support.cards import Card

from hipkiln import jit
from hipkiln.emulator.abi import Grid
from hipkiln.pipeline import selftest
from hipkiln.selftest import trials
from hipkiln.selftest.isolation import IsolatedProcess
from hipkiln.selftest.report import Card as Facts
from hipkiln.selftest.workload import Setup
from hipkiln.standin import work
from hipkiln.standin.api import launches

TRIALS = {trial.name: trial for trial in selftest.TRIALS}
FACTS = Facts("hip:0", "gfx1201", "Test card", "HIP", 1, "hardware", None, 1)
TORCH = """
import ctypes, types
runtime = ctypes.CDLL(__path__[0] + '/lib/libamdhip64.so')
version = types.SimpleNamespace(hip='6.4')
def Stream(device):
    runtime.hipStreamCreate(ctypes.byref(handle := ctypes.c_void_p()))
    return types.SimpleNamespace(cuda_stream=handle.value)
cuda = types.SimpleNamespace(Stream=Stream)
"""
ROCPROF = """#!/bin/sh
value=$(sed -n "s/^$2 //p" "$(dirname "$0")/counted"); [ -n "$value" ] || exit 1
mkdir "$6"; printf 'Kernel_Name,Counter_Value\\nstage,%s\\n' "$value" > "$6/1_counter_collection.csv"
"""


@dataclass(eq=False)
class FaultyCard(Card):
    """A card whose fault can be changed between two calls of one process."""

    fault: str = ""
    last_pooled: tuple = ()

    def hipMallocAsync(self, real, thread, size, stream):
        address = real(thread, size, stream)
        if self.fault == "pool" and self.last_pooled:
            thread.process.allocations.memory.view(*self.last_pooled)[:] = 0
        self.last_pooled = address, size
        return address

    def hipMemsetD8Async(self, real, thread, target, value, count, stream):
        super().hipMemsetD8Async(real, thread, target, value, count - (self.fault == "memset"), stream)

    def hipSetDevice(self, real, thread, device):
        if self.fault != "stays on hip:1" or device.number == 1:
            real(thread, device)

    def hipModuleLaunchKernel(self, real, thread, function, blocks, threads, lds, stream, pointers, extra):
        if self.fault == "launch":
            return
        if self.fault == "grid":
            blocks = blocks[0], min(blocks[1], 4), blocks[2]
        if function.info.symbol.startswith(("ceiling", "single", "dual")):  # a few blocks stand for them all
            rounds = 2 if function.info.symbol == "ceiling_f32" else 3  # this clock also counts its s_delay_alu
            rounds *= 3 if self.fault == f"slow {function.info.symbol}" else 1
            launch = launches.describe_launch(thread, function, Grid((rounds, 1, 1), threads, lds), pointers, extra)
            work.submit(thread, stream, launch)
        else:
            super().hipModuleLaunchKernel(real, thread, function, blocks, threads, lds, stream, pointers, extra)


@pytest.fixture
def setup(project, tmp_path):
    return Setup(FACTS, jit.kernel, tmp_path, topology=tmp_path / "nodes")


def answer_in_one_process(card, setup, *questions):
    """Return the answer of each half of a trial, given as (trial, half, planted fault)."""
    answers = []
    with IsolatedProcess(100) as process:
        for name, half, card.fault in questions:
            answers.append(process.call(getattr(TRIALS[name], half), setup).answer)
    return answers


@pytest.mark.thorough
def test_faults_of_launches_are_noticed_and_so_is_a_way_round_that_fails(plug_in, setup):
    card = plug_in(FaultyCard("gfx1201 gfx1201", compute_units=1))
    expected = {
        ("malloc_async", "find_fault", ""): "not seen",
        ("malloc_async", "find_fault", "pool"): "present",
        ("malloc_async", "try_remedy", "pool"): "works",
        ("malloc_async", "try_remedy", "launch"): "fails",
        ("tall_grid", "find_fault", ""): "not seen",
        ("tall_grid", "find_fault", "grid"): "present",
        ("tall_grid", "try_remedy", ""): "works",
        ("tall_grid", "try_remedy", "grid"): "fails",
        ("graph_memset", "find_fault", ""): "not seen",
        ("graph_memset", "find_fault", "memset"): "present",
        ("graph_memset", "try_remedy", "memset"): "fails",  # on a release that hipkiln believes to be sound
        ("object_version", "find_fault", ""): "not seen",
        ("object_version", "try_remedy", ""): "works",
        ("object_version", "try_remedy", "launch"): "fails",
        ("f32_ceiling", "find_fault", ""): "present",  # since this card's clock counts instructions
        ("f32_ceiling", "find_fault", "slow dual_issue"): "not seen",
        ("f32_ceiling", "try_remedy", ""): "works",
        ("f32_ceiling", "try_remedy", "slow ceiling_f32"): "fails",
        ("wave_functions", "find_fault", ""): "present",
        ("wave_functions", "try_remedy", ""): "works",
        ("wave_functions", "try_remedy", "launch"): "fails",
        ("crash", "try_remedy", "launch"): "fails",
        ("current_gpu", "find_fault", ""): "present",
        ("current_gpu", "try_remedy", ""): "works",
        ("current_gpu", "try_remedy", "stays on hip:1"): "fails",
    }
    setup = setup._replace(card=msgspec.structs.replace(FACTS, gpu_count=2))
    assert dict(zip(expected, answer_in_one_process(card, setup, *expected), strict=True)) == expected


class LoadsVersionFive(Card):
    def hipModuleLoadData(self, real, thread, image):
        is_version_five = thread.client.read_words(image, 2)[1] & 0xFF == 3  # the ELF header's ABI version
        return real(thread, image) if is_version_five else super().hipModuleLoadData(real, thread, image)


@pytest.mark.parametrize(
    ("version", "name", "remedy"), [(70051831, "graph_memset", "works"), (60140093, "object_version", "fails")]
)
def test_the_faults_of_a_release_are_noticed(plug_in, setup, version, name, remedy):
    plug_in(LoadsVersionFive(version=version))
    result = trials.run_trial(TRIALS[name], setup, 100)
    assert (result.fault.answer, result.remedy.answer) == ("present", remedy), result
    assert remedy == "works" or "ROCm 6.2 or later" in result.remedy.detail


def test_a_runtime_in_pytorchs_wheel_is_noticed_as_a_second_and_as_the_only_one(plug_in, project, setup, monkeypatch):
    if Path("/opt/rocm").exists():
        pytest.skip("ROCm is installed")
    card = plug_in(Card())
    project.write("torch/__init__.py", TORCH)
    project.write("torch/lib/libamdhip64.so", Path(card.env["ROCM_PATH"], "lib/libamdhip64.so").read_bytes())
    monkeypatch.setenv("PYTHONPATH", str(project.root))
    result = trials.run_trial(TRIALS["two_runtimes"], setup, 100)
    assert (result.fault.answer, result.remedy.answer) == ("present", "works"), result
    monkeypatch.delenv("ROCM_PATH")
    result = trials.run_trial(TRIALS["discovery"], setup, 100)
    # The gate does not look for HIP on a machine that has neither its driver nor a variable that names a runtime.
    assert (result.fault.answer, result.remedy.answer) == ("present", "works" if Path("/dev/kfd").exists() else "fails")


class InSlotOne(Card):
    def hipGetDevicePropertiesR0600(self, real, thread, device):
        data = super().hipGetDevicePropertiesR0600(real, thread, device)
        data[584:596] = bytes([1]) + bytes(11)  # the bus, the device and the domain
        return data


def test_a_count_of_compute_units_is_held_against_the_drivers(plug_in, setup):
    plug_in(InSlotOne())
    (setup.topology / "1").mkdir(parents=True)
    with IsolatedProcess(100) as process:
        for simds, expected in ((4, ["present", "works"]), (2, ["not seen", "fails"])):
            (setup.topology / "1/properties").write_text(
                f"simd_count {simds}\nsimd_per_cu 2\nlocation_id 256\ndomain 0\n"
            )
            assert [process.call(half, setup).answer for half in TRIALS["cu_count"][2:]] == expected


@pytest.mark.parametrize(
    ("target", "counted", "expected"),
    [
        ("gfx1100", "FETCH_SIZE 65536\nWRITE_SIZE 65536\nL2CacheHit 3", ["not seen", "works"]),
        ("gfx1201", "FETCH_SIZE 65536\nL2CacheHit 3", ["present", "works"]),
        ("gfx1151", "FETCH_SIZE 32768\nWRITE_SIZE 65536\nL2CacheHit 3", ["present", "works"]),
        ("gfx1100", "FETCH_SIZE 32768\nWRITE_SIZE 65536\nL2CacheHit 3", ["present", "fails"]),
        ("gfx1100", "", ["present", "works"]),
    ],
)
def test_missing_and_wrong_counters_are_noticed(tmp_path, monkeypatch, target, counted, expected):
    (tmp_path / "rocprofv3").write_text(ROCPROF)
    (tmp_path / "rocprofv3").chmod(0o755)
    (tmp_path / "counted").write_text(counted)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    setup = Setup(msgspec.structs.replace(FACTS, target=target), jit.kernel, tmp_path)
    assert [half(setup).answer for half in TRIALS["counters"][2:]] == expected
