"""`doit speed`, `baseline` and `admit` on the test card, whose clock counts instructions."""

import json
import shutil

import pytest
from support.cards import NO_CARD, TimingCard
from support.paced import COST, paced, requiring, source

pytestmark = pytest.mark.usefixtures("card")


def speed(project, ok=True, *words, **env):
    project.doit(*words, "speed", ok=ok, **env)
    (result,) = project.results("speed", "speed").values()
    return result["status"], result["detail"]


def test_a_slowdown_fails_and_accepting_it_needs_a_reason(project, card):
    status, detail = speed(paced(project, keys=COST), ok=False)  # it was timed, but nothing was compared
    assert status == "blocked"
    assert all(part in detail for part in (" us, ", " GB/s, ", " GFLOP/s, ", "of the roofline (copy: ", "no baseline"))
    project.doit("baseline")
    (row,) = project.rows("speed")
    assert (row["device"], row["toolchain"], row["measured"]["driver"]) == (
        "Test card",
        "embedded clang version 22.1.5",
        "HIP 60443484",
    )
    assert len(row["measured"]["samples"]) == 6

    card.graphs.clear()
    assert "not timed" in speed(project)[1]
    assert not card.graphs
    assert "same, +0.0%" in speed(project, True, "-a")[1]

    card.graphs.clear()
    card.noise = 0.005
    status, detail = speed(paced(project, 207), ok=False)
    card.noise = 0
    assert (status, "slower, +" in detail) == ("failed", True)
    assert len({graph.pid for graph in card.graphs}) >= 6
    (raw,) = json.loads((project.root / "build/samples/gfx1201/k.json").read_text())["rows"]
    assert len(raw["baseline_samples"]) == len(raw["measured"]["samples"]) >= 6
    assert "FAILED k:base on gfx1201 (speed, hardware)" in project.doit("gate", ok=False)
    assert "To accept the regression, run doit baseline reason=" in project.doit("baseline", ok=False)
    assert project.rows("speed") == [row]
    project.doit("baseline", "reason=It handles a = b now", "gate")
    (row,) = project.rows("speed")
    assert (row["reason"], "floor" in row) == ("It handles a = b now", False)


@pytest.mark.thorough
def test_small_steps_do_not_add_up_unseen_and_a_gain_becomes_the_best_time(project):
    paced(project).doit("baseline")
    for work in (201, 203):
        paced(project, work).doit("baseline")
    assert speed(paced(project, 205), ok=False)[0] == "failed"
    assert "This is the new best time" in paced(project, 190).doit("baseline")
    assert speed(paced(project, 200), ok=False)[0] == "failed"


@pytest.mark.thorough
def test_the_old_object_comes_from_git_and_failing_that_the_stored_samples_serve(project, card, tmp_path):
    paced(project).doit("baseline")
    project.commit()
    paced(project, 208).commit()
    shutil.rmtree(tmp_path / "cache")
    status, detail = speed(project, ok=False)
    assert (status, "stored samples" in detail) == ("failed", False)
    assert not project.git("status", "--porcelain")

    shutil.rmtree(tmp_path / "cache")
    shutil.rmtree(project.root / ".git")
    assert "stored samples, with the wider band of 5%" in speed(project)[1]
    assert speed(paced(project, 230), ok=False)[0] == "failed"
    card.version = 70152802
    status, detail = speed(project, ok=False)
    assert (status, "not comparable: the baseline is from HIP 60443484" in detail) == ("blocked", True)


def test_another_cards_baseline_neither_fails_the_gate_nor_is_lost(project, plug_in):
    requiring(paced(project), "hardware", "speed").doit("baseline")
    plug_in(TimingCard(product="Slow card", compute_units=2, version=60342134, tick=30))
    project.doit("gate")
    assert "not comparable: the baseline is from Test card" in speed(project)[1]
    project.doit("baseline")
    assert [row["device"] for row in project.rows("speed")] == ["Slow card", "Test card"]
    assert [row["device"] for row in project.rows("correctness")] == ["Slow card", "Test card"]


def test_noise_that_the_budget_cannot_beat_is_inconclusive(project, card):
    paced(project).doit("baseline")
    card.noise = 0.9
    paced(project, 203, bench="{n: 64}")
    # Under such noise a verdict comes by luck about one time in fifty.
    assert any(speed(project, None, "-a", HIPKILN_SPEED_BUDGET="6")[0] == "inconclusive" for _ in range(4))
    assert "from 6 up" in project.doit("speed", ok=False, HIPKILN_SPEED_BUDGET="2")


def test_a_change_of_route_to_a_slower_variant_is_caught(project):
    paced(project, 300, "variants: [{name: fast, source: fast.hip, when: n > 32}, base]")
    project.source("fast.hip", source("IDLE(100)"))
    project.doit("baseline")
    assert [(row["measured"]["variant"], row["routed"]) for row in project.rows("speed")] == [
        ("base", False),
        ("fast", True),
    ]
    project.edit("kernels/manifest.yaml", "when: n > 32", "when: n > 32, prefer: n > 64")
    assert "against the baseline, which was fast" in project.doit("speed", ok=False)
    assert "lacks speed evidence" in requiring(project, "speed").doit("dispatch", "gate", ok=False, **NO_CARD)


def test_a_short_kernel_runs_in_graphs_that_go_round_many_buffers(project, card):
    card.tick = 0.2
    paced(project, 20).doit("speed", ok=False)
    assert max(graph.argument_sets for graph in card.graphs if graph.symbol == "k") > 50


def test_a_kernel_that_is_wrong_or_crashes_at_its_bench_shape_is_not_recorded(project):
    output = paced(project, body="if (i < n) y[i] = 0;").doit("baseline", ok=False)
    assert "refused gfx1201:k:base: it fails correctness" in output
    assert not (project.root / "baselines").exists()
    assert "could not be timed" in paced(project, body="if (n > 50) y[1 << 20] = 0;").doit("baseline", ok=False)
    assert not (project.root / "baselines/gfx1201/k.speed.json").exists()
    assert "each row of 'bench' must give n" in paced(project, bench="[{}]").doit("speed", ok=False)


def test_evidence_travels_to_a_machine_without_the_card_until_a_change_touches_it(project, tmp_path):
    requiring(paced(project), "hardware", "speed")
    hand_off = "evidence for k: on a gfx1201, run `doit baseline:gfx1201`"
    output = project.doit("dispatch", "gate", ok=False, **NO_CARD)
    assert all(part in output for part in (f"hardware {hand_off}", f"speed {hand_off}", "pin `toolchain:`"))
    assert "nothing was checked" in project.doit("speed", ok=False, **NO_CARD)
    project.doit("baseline:gfx1201")
    shutil.rmtree(project.root / "build")
    project.root = project.root.rename(tmp_path / "ci")
    ci = NO_CARD | {"HIPKILN_CACHE": str(tmp_path / "empty")}

    def lacks(name, old, new):
        project.edit(f"kernels/{name}", old, new)
        output = project.doit("dispatch", "gate", ok=None, **ci)
        project.edit(f"kernels/{name}", new, old)
        return {kind for kind in ("hardware", "speed") if f"{kind} {hand_off}" in output}

    assert "1 passed (hardware, recorded)" in project.doit("gate", **ci)
    assert not lacks("src/k.hip", "#include", "// A comment\n#include")
    assert not lacks("reference.py", "def twice", "def other(x):\n    return x\n\n\ndef twice")
    assert lacks("reference.py", "2 * x", "x + x") == {"hardware"}
    assert lacks("manifest.yaml", "{n: 40}", "{n: 41}") == {"hardware"}
    assert lacks("manifest.yaml", "{n: 64}", "{n: 96}") == {"speed"}
    assert lacks("manifest.yaml", "cdiv(n, 32)", "cdiv(n, 32) + 1") == {"hardware", "speed"}
    assert lacks("src/k.hip", "IDLE(200)", "IDLE(199)") == {"hardware", "speed"}


def test_only_a_person_admits_and_only_on_both_kinds_of_evidence(project):
    def route(**options):
        return project.dispatch().select("k", "gfx1201", **options)

    paced(project).doit()
    assert route().evidence == "none"
    project.doit("baseline", **NO_CARD)
    assert route().evidence == "emulated"
    assert "lacks current hardware evidence" in project.doit("admit:gfx1201:k", ok=False)
    project.doit("baseline", "gate")
    assert (route().evidence, route().admitted) == ("hardware", False)
    with pytest.raises(LookupError, match="k:base is not admitted on gfx1201"):
        route(admitted=True)
    assert "asked for by name" in project.doit("admit:gfx1201", ok=False)

    timed = (project.root / "baselines/gfx1201/k.speed.json").rename(project.root / "aside")
    project.doit("admit:gfx1201:k", ok=False, **NO_CARD)
    timed.rename(project.root / "baselines/gfx1201/k.speed.json")
    project.doit("admit:gfx1201:k", "gate", **NO_CARD)
    assert route(admitted=True).admitted
    launch = "import dispatch, numpy as np; dispatch.require_admitted(); dispatch.k(*np.ones((2, 4), 'f4'))"
    project.python("-c", launch)

    path = project.root / "baselines/admissions.yaml"
    path.write_text(first := path.read_text() + "# Checked with the whole model\n")
    assert "admission of gfx1201:k:base has lapsed" in paced(project, 199).doit("gate")
    assert (route().evidence, route().admitted) == ("none", False)
    assert project.start("-c", launch).communicate()[0].count("is not admitted")
    project.doit("admit:gfx1201:k", ok=False)
    project.doit("baseline", "admit:gfx1201:k")
    assert path.read_text().startswith(first)
    assert route().admitted
    (project.root / "baselines/gfx1201/k.correctness.json").unlink()  # a row alone admits nothing
    assert not route().admitted


@pytest.mark.thorough
def test_routes_with_steps_scratch_constants_and_tables_are_timed(project, awkward):
    shutil.copytree(awkward.root, project.root, dirs_exist_ok=True)
    manifest = project.root / "kernels/manifest.yaml"
    lines = manifest.read_text().splitlines(keepends=True)
    manifest.write_text("".join(line + line.replace("cases:", "bench:") * ("cases:" in line) for line in lines))
    project.doit("baseline:gfx1201")
    assert {path.name.split(".")[0] for path in project.root.glob("baselines/gfx1201/*.speed.json")} == {
        name for name, kernel in project.load().spec.kernels.items() if kernel.bench
    }
