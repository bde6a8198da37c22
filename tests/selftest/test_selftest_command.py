"""`hipkiln selftest`, as a card's owner runs it."""

import getpass
import json
import socket
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from support import REPOSITORY
from support.cards import NO_CARD, Card

from hipkiln.selftest.isolation import Hung, IsolatedProcess
from hipkiln.selftest.report import anonymize
from hipkiln.standin.client import Order

FILE = "hipkiln-selftest.json"
MAIN = "import sys, hipkiln.cli; sys.exit(hipkiln.cli.main())"


def read_report(project):
    return json.loads((project.root / FILE).read_text())


def list_keys(value):
    if isinstance(value, dict):
        return {*value, *(key for item in value.values() for key in list_keys(item))}
    return {key for item in value for key in list_keys(item)} if isinstance(value, list) else set()


def test_under_the_stand_in_it_passes_and_says_that_this_is_no_evidence(project):
    only = ["--only", "crash", "--only", "v_mfma_f32_4x4x1f32", "--only", "v_cubeid_f32"]
    output = project.cli("run", "--arch", "gfx90a", "--", sys.executable, "-c", MAIN, "selftest", *only)
    for part in ("Nothing here is evidence of hardware", "way round: works", "Compared 1 instructions", "Left out 1"):
        assert part in output
    report = read_report(project)
    assert (report["version"], report["ok"], report["card"]["evidence"]) == (1, True, "emulated")
    assert list(report["instructions"]["left_out"].values()) == [["v_cubeid_f32"]]


class WrongCard(Card):
    """It flushes f32 denormals, its scalar code crashes, and so does its stream-ordered allocator."""

    def run_kernel(self, launch, thread, timeline):
        if launch.grid.threads[0] == 1:
            self.abort(thread)
        kernel = launch.function.module.program.kernel(launch.function.info.symbol)
        flushing = kernel.descriptor._replace(rsrc1=kernel.descriptor.rsrc1 & ~(3 << 16))
        launch.function.module.program._kernels[launch.function.info.symbol] = kernel._replace(descriptor=flushing)
        super().run_kernel(launch, thread, timeline)

    def hipMallocAsync(self, real, thread, *inputs):
        self.abort(thread)

    def abort(self, thread):
        thread.channel.print(f"Memory access fault in {Path.home()}/work\n")
        thread.channel.ask(Order.CALL_BACK, thread.channel.ask(Order.FIND_SYMBOL, text=b"abort\0")[0])


@pytest.mark.thorough
def test_a_difference_is_shown_and_a_crash_costs_only_its_own_step(project, plug_in):
    plug_in(WrongCard("gfx906"))
    only = [word for name in ("malloc_async", "s_mul_i32", "v_mul_f32", "v_xor_b32") for word in ("--only", name)]
    output = project.cli("selftest", *only, ok=False)
    for part in ("unknown: its process crashed, with SIGABRT", "NOT COMPARED (scalar", "only on edge values", "FAILED"):
        assert part in output
    report = read_report(project)
    found = report["instructions"]
    assert (report["ok"], report["is_complete"], report["trials"][0]["remedy"]["answer"]) == (False, True, "works")
    assert (found["compared"], found["lost"][0]["instructions"]) == (["v_mul_f32", "v_xor_b32"], ["s_mul_i32"])
    first = found["differences"][0]
    assert first["instruction"] == "v_mul_f32_e32 v0, v4, v8"
    a, b, product = (
        np.uint32(int(word, 16)).view("f4")
        for word in (*map(first["inputs"].get, ("v4", "v8")), first["emulator"]["v0"])
    )
    assert a * b == product != np.uint32(int(first["card"]["v0"], 16)).view("f4")
    assert not any("v_xor" in each["instruction"] for each in found["differences"])
    assert str(Path.home()) not in json.dumps(report)
    page = (REPOSITORY / "docs/how-to/selftest.md").read_text()
    undocumented = {key for key in list_keys(report) if f"`{key}`" not in page}
    assert undocumented <= {*report["software"], "exec", "v0", "v4", "v8", "s36"}


def test_with_no_amd_gpu_it_fails_and_writes_nothing(project):
    if Path("/dev/kfd").exists():
        pytest.skip("there is an AMD GPU")
    assert "the self-test needs an AMD GPU, and cannot use hip:0" in project.cli("selftest", ok=False, **NO_CARD)
    assert "emulated:gfx1201 is none" in project.cli("selftest", ok=False, HIPKILN_DEVICE="emulated:gfx1201")
    assert "kernels is no plain file" in project.cli("selftest", "--output", "kernels", ok=False)
    assert not (project.root / FILE).exists()


def test_a_worker_that_hangs_is_replaced():
    with IsolatedProcess(timeout=0.01) as process:
        with pytest.raises(Hung, match="did not finish within"):
            process.call(time.sleep, 600)
        process._timeout = 100
        assert process.call(abs, -3) == 3


def test_a_message_loses_its_paths_and_names(monkeypatch):
    monkeypatch.setenv("HOME", "/home/Some One")
    monkeypatch.setattr(socket, "gethostname", lambda: "box.example.org")
    monkeypatch.setattr(getpass, "getuser", lambda: "someone")
    message = "/home/Some One/v/lib/libamdhip64.so.7 and '/srv/x/k.hip':3, by someone on box (1/2 of GB/s)"
    assert anonymize(message) == "<path>/libamdhip64.so.7 and '<path>':3, by <user> on <host> (1/2 of GB/s)"
