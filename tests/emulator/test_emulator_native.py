"""The interpreter's C: its format, its sanitizers, and the hooks through which a file adds a check."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import kernel
from support.direct import Built

from hipkiln import emulator
from hipkiln.emulator import library, machine
from hipkiln.errors import KernelFault

HERE = Path(__file__).parent


def test_the_sources_are_formatted():
    sources = [*library.SOURCES.rglob("*.[ch]"), *HERE.glob("*.c")]
    style = f"--style=file:{library.SOURCES / '.clang-format'}"
    subprocess.run([Path(sys.executable).with_name("clang-format"), style, "-n", "-Werror", *sources], check=True)


def test_a_file_adds_a_check_with_every_hook(monkeypatch):
    built = Built(kernel(body="x[threadIdx.x] = 1; __syncthreads(); x[64] = 2;"), "gfx1100")
    with_probe = library.build_and_load(library.choose_processor_flags(), [HERE / "probe_check.c"])
    monkeypatch.setattr(library, "load", lambda: with_probe)
    monkeypatch.setattr(machine, "list_checks", machine.list_checks.__wrapped__)
    x = np.zeros(65, np.float32)
    with pytest.raises(KernelFault, match=r"waves 4 4, barriers 2, open 0, stores 65 .*other side.*No cure"):
        emulator.run(built.data, "k", arch="gfx1100", grid=2, block=64, args=[x], checks={"probe"})


def run_sanitized(*arguments):
    """Run Python with GCC's runtimes for ASan and UBSan, since the embedded clang has none."""
    if not shutil.which("gcc"):
        pytest.skip("no gcc, whose sanitizer runtimes this needs")
    names = ("libasan.so", "libubsan.so")
    runtimes = [subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip() for name in names]
    if not all(map(os.path.isabs, runtimes)):
        pytest.skip("gcc has no libasan or no libubsan")
    environment = os.environ | {
        "LD_PRELOAD": " ".join(runtimes),
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
        "PYTHONPATH": os.pathsep.join(map(str, [HERE, HERE.parent, HERE.parent.parent])),
    }
    # The compilers that it starts need no sanitizer.
    start = "import os; del os.environ['LD_PRELOAD']; import sanitized\n"
    command = [sys.executable, "-c", start + arguments[0], *arguments[1:]]
    return subprocess.run(command, env=environment, cwd=HERE.parent.parent, text=True, capture_output=True)


@pytest.mark.thorough
def test_random_code_and_threads_pass_under_asan_and_ubsan():
    files = [HERE / "test_emulator_random_code.py", HERE / "test_emulator_run.py"]
    done = run_sanitized("import pytest, sys; sys.exit(pytest.main(sys.argv[1:]))", "-n0", "-xqs", *files)
    assert done.returncode == 0, done.stdout + done.stderr


def test_asan_sees_a_store_beyond_a_buffer_whose_size_is_overstated():
    script = """
import numpy as np
from support.direct import Built
from support import kernel
from hipkiln.emulator import abi, machine
built = Built(kernel(), "gfx1100")
memory = built.device._memory
base = memory.attach(np.zeros(120, np.uint8), "x").base
memory.table[base >> machine.C.SLOT_SHIFT].size = 128
grid = abi.Grid((1, 1, 1), (32, 1, 1), 0)
machine.launch(memory, built.device.load(built.data, "k"), grid, base.to_bytes(8, "little"))
"""
    assert "heap-buffer-overflow" in run_sanitized(script).stderr
