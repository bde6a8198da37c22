"""A pass ends when the reference's answer changes, by whatever way, and no verdict outlives its run."""

import json
import os
import py_compile
import signal
import time
from xml.etree import ElementTree

import numpy as np
import pytest
from support.cards import NO_CARD
from support.many_kernels import by_kernel, declare

from hipkiln.checks.correctness import reference
from hipkiln.execution.cases import Case
from hipkiln.execution.jobs import AnswerRequest
from hipkiln.runtime.routes import Argument

# How each reference gets its factor
WAYS = {
    "variable": "os.environ['FACTOR']",
    "c_library": "ctypes.CDLL(None).getc(ctypes.c_void_p(fopen(b'kernels/c.txt', b'r'))) - ord('0')",
    "child": "subprocess.check_output(['cat', 'kernels/child.txt'])",
    "outside": "__import__('outside').FACTOR",
    "link": "open('kernels/link.txt').read()",
    "built": "open('build/factor.txt').read()",
    "globbed": "len(glob.glob('kernels/parts/*'))",
    "package": "__import__('moved').FACTOR",
    "bytecode": "__import__('compiled').FACTOR",
}
PYTHON = """
import ctypes, glob, subprocess, sys
sys.path.append(os.path.abspath("../elsewhere"))
fopen = ctypes.CDLL(None).fopen
fopen.restype = ctypes.c_void_p
def close(got, expected): return np.abs(got["y"] - expected["y"]).max() < 3 - float(os.environ["FACTOR"])
def made(rng, n): return {"x": np.full(n, 1.0 if os.environ["FACTOR"] == "2" else np.nan)}
""" + "".join(f"def {name}(x): return {{'y': float({way}) * x}}\n" for name, way in WAYS.items())


def test_every_way_to_another_answer_ends_a_cached_pass(project):
    kernels = {name: {"reference": f"r.py:{name}"} for name in WAYS}
    kernels |= {"judge": {"compare": "r.py:close"}, "drawn": {"inputs": "r.py:made"}, "same": {}}
    declare(project, kernels, PYTHON)
    texts = ["kernels/c.txt", "kernels/child.txt", "../elsewhere/target.txt", "build/factor.txt"]
    modules = ["../elsewhere/outside.py", "kernels/compiled.py"]
    for name in [*texts, "kernels/parts/1", "kernels/parts/2"]:
        project.write(name, "2")
    for name in [*modules, "kernels/moved.py"]:
        py_compile.compile(project.write(name, "FACTOR = 2"))
    (project.root / "kernels/link.txt").symlink_to("../../elsewhere/target.txt")
    assert len(project.checked("check", FACTOR="2")) == len(kernels)
    assert not project.checked("check", FACTOR="2", UNRELATED="1")

    for name in texts + modules:
        project.edit(name, "2", "3")
    project.write("kernels/parts/3", "")
    project.write("kernels/moved/__init__.py", "FACTOR = 3")
    assert len(project.checked("check", ok=False, FACTOR="3")) == len(kernels) - 1
    assert [name for name, row in by_kernel(project).items() if row["status"] != "failed"] == ["same"]


@pytest.mark.usefixtures("card")
def test_a_recorded_pass_ends_with_another_answer_but_not_with_other_rounding(project):
    python = "def scaled(x): return {'y': float(os.environ['FACTOR']) * x.astype(float)}"
    declare(project, {"k": {"reference": "r.py:scaled", "tolerance": 0.1}}, python).doit("baseline", FACTOR="2")
    assert json.loads((project.root / "baselines/gfx1201/k.correctness.json").read_text())["version"] == 2
    for factor, is_recorded in (("2.0000001", True), ("2.01", False)):
        assert ("has lapsed" in project.doit("check", **NO_CARD, FACTOR=factor)) != is_recorded
        assert by_kernel(project)["k"]["recorded"] == is_recorded


def sketch(dtype, values):
    request = AnswerRequest("k", [Argument("y", dtype, values.shape, direction="out")], Case({}, {}), None, None, {})
    return reference.compute_sketch(request, reference.Answer({}, {}, {"y": values}, None))


@pytest.mark.parametrize(("dtype", "noise"), [("f64", 1e-15), ("f32", 3e-7)])
def test_a_sketch_bears_rounding_and_no_change_that_a_check_would_notice(dtype, noise):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((300, 300))
    first = sketch(dtype, values)
    assert first.is_close(sketch(dtype, values + noise * rng.standard_normal(values.shape)))
    one = np.arange(values.size).reshape(values.shape) == 77
    changes = [values.T, -values, 2 * values, values + one * noise * 1e6, np.where(one, np.nan, values)]
    assert not any(first.is_close(sketch(dtype, changed)) for changed in changes)


def test_the_sketch_that_baselines_store_never_changes():
    found = sketch("f32", np.arange(40.0) - 9)
    assert (found.exact, found.count, [round(each) for each in found.sums]) == (
        "98cd0ff59affed57",
        41,
        [28318, -83555, -87161, -61204, -21104, 25721, 23180, 34806],
    )


def list_failures(project, verb="gate"):
    failures = [each.text for each in ElementTree.parse(project.root / f"build/{verb}.xml").findall(".//failure")]
    assert failures == json.loads((project.root / f"build/{verb}.json").read_text())["missing"]
    return failures


def test_a_gate_that_stops_early_leaves_no_green_results(project):
    hang = "if os.environ.get('HANG'): open('started', 'w'); __import__('time').sleep(60)"
    declare(project, {"a": {}, "b": {}}, hang).doit("dispatch", "gate")
    assert not list_failures(project)
    green = {path: path.read_bytes() for path in project.root.glob("build/gate.*")}

    def restore():
        for path, data in green.items():
            path.write_bytes(data)

    damaged = project.write("baselines/gfx1201/b.correctness.json", "{")
    project.doit("check:gfx1201:b", "check:gfx1201:a", "gate", ok=False)
    for verb, goal in (("check", "check:gfx1201:b"), ("gate", "gate")):
        (failure,) = list_failures(project, verb)
        assert failure.startswith(f"{goal} stopped before its verdict: baselines/gfx1201/b.correctness.json")
    damaged.unlink()

    restore()
    project.write("dodo.py", "from hipkiln.tasks import *\ndef task_ci(): return {'actions': [], 'task_dep': ['gate']}")
    process = project.start("-m", "doit", "ci", HANG="1")
    while not (project.root / "started").exists():
        assert process.poll() is None
        time.sleep(0.02)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert not list(project.root.glob("build/gate.*"))

    project.manifest("k: {grid: [")
    for task in ("gate:gfx*", "ci"):
        restore()
        project.doit(task, ok=False)
        assert "kernels/manifest.yaml:" in list_failures(project)[0]
