"""`hipkiln compare`, in a real git repository."""

import subprocess
import sys

import pytest
from support.commands import answer
from support.many_kernels import TWICE, declare
from support.paced import paced
from support.transposing import SOUND, transposing

COMPARE = ("-c", "import sys, hipkiln.cli; sys.exit(hipkiln.cli.main())", "compare")


def compare(project, *words):
    output = (process := project.start(*COMPARE, *words)).communicate()[0]
    assert "Traceback" not in output, output
    return process.returncode, output


def test_a_harmless_refactor_changes_no_machine_code_and_nothing_is_touched(project):
    transposing(project).matrix("gfx942", "gfx1201")
    project.commit()
    transposing(project, "// A comment\n" + SOUND.replace("tile", "staged"))
    before = project.snapshot()
    assert compare(project, "HEAD", "--strict") == (0, "No machine code changed on these archs: gfx942, gfx1201\n")
    assert project.snapshot() == before
    assert compare(project, "nowhere") == (128, "'nowhere' is no commit of this repository\n")
    assert "did you mean 'gfx1201'" in compare(project, "HEAD", "--arch", "gfx1202")[1]


@pytest.mark.thorough
def test_it_shows_routes_resources_counters_and_disassembly(project):
    first = transposing(project).commit()
    second = transposing(project, SOUND.replace("[33]", "[32]")).commit()
    status, output = compare(project, first, second)
    assert status == 1
    for part in (
        "lds_bytes 4224 -> 4096",
        "bank_conflicts (emulated) 0 -> 992  <- worse",
        "    -v_",
        "Worse: gfx1201:k",
    ):
        assert part in output
    found = answer(project, "compare", second, first)
    assert (found["verdict"], found["old"], found["new"], found["worse"]) == ("good", second, first, [])
    changes = found["kernels"][0]["variants"][0]["resources"]
    assert ("bank_conflicts", 992, 0) in [(row["name"], row["old"], row["new"]) for row in changes]
    assert "no commit" in answer(project, "compare", "nowhere", status=128)["error"]
    transposing(project, SOUND.replace("[j][i]", "[i][j]"), "variants: [other]")
    status, output = compare(project, first)
    assert (status, "routes was: base\n  routes now: other" in output, "wrong (emulated)" in output) == (1, True, True)


@pytest.mark.thorough
def test_git_bisect_finds_the_commit_past_one_that_does_not_build(project):
    bad = SOUND.replace("[33]", "[32]")
    commits = [transposing(project, body).commit() for body in (SOUND, SOUND, "oops", SOUND, bad, bad + ";")]
    assert compare(project, commits[0], commits[2])[0] == 125
    project.git("bisect", "start", commits[-1], commits[0])
    try:
        output = project.git("bisect", "run", sys.executable, *COMPARE, commits[0])
    except subprocess.CalledProcessError as error:
        pytest.fail(error.stdout + error.stderr)
    assert f"{commits[4]} is the first bad commit" in output


@pytest.mark.usefixtures("card")
def test_on_a_card_it_shows_time(project):
    paced(project).commit()
    status, output = compare(paced(project, 210), "HEAD")
    assert (status, "time on Test card at n=64: " in output, "slower, +" in output) == (1, True, True)


def test_it_says_when_a_change_of_code_or_of_route_alters_output_bits(project):
    def write(body, limit):
        variants = [{"name": "near", "symbol": "near", "when": f"n < {limit}"}, "base"]
        kernels = {"moved": {"variants": variants, "cases": [{"n": 9}, {"n": 200}]}}
        kernels |= {name: {"symbol": name} for name in ("recoded", "padded")}
        padded = TWICE + f'asm volatile("s_nop {limit // 100}");'
        return declare(project, kernels, near=near, recoded=body, padded=padded)

    near = TWICE.replace("2 *", "2.000001f *")
    write(TWICE, 100).commit()
    status, output = compare(write(near, 250), "HEAD")
    assert (status, "Output bits changed: gfx1201:moved, gfx1201:recoded:base\n" in output) == (0, True)
    assert "output bits changed (emulated) in 3 of 6 launches, such as n=200" in output
    assert "the same output bits (emulated) in all 3 launches" in output
