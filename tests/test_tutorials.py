"""The pages that walk through commands, followed as they are written.

`sh` blocks are run, and `sh fails` ones must fail. A block with `file=` is appended to that file, a `python script` is
run, and each line of a `text` block must be in what was last printed.
"""

import os
import re
import shutil
import subprocess
import sys

from support import REPOSITORY, USUAL_CACHE


def follow(page, folder, kinds=""):
    folder.mkdir(exist_ok=True)
    env = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}", "HIPKILN_CACHE": USUAL_CACHE}
    said = ""
    for kind, text in re.findall(r"(?ms)^```([^\n]+)\n(.*?)^```", (REPOSITORY / "docs" / page).read_text()):
        if not kind.startswith(kinds):
            continue
        if "file=" in kind:
            with open(folder / kind.partition("file=")[2], "a") as file:
                file.write(text)
        elif kind == "text":
            assert [line for line in text.splitlines() if line not in said] == [], said
        else:
            command = {"sh": ["bash", "-ec"], "python": [sys.executable, "-c"]}[kind.split()[0]]
            done = subprocess.run([*command, text], cwd=folder, env=env, capture_output=True, text=True)
            said = done.stdout + done.stderr
            assert bool(done.returncode) == (kind == "sh fails") and "Traceback" not in said, said


def test_the_tutorial(tmp_path):
    follow("tutorial.md", tmp_path / "project")
    assert list(tmp_path.glob("project/dist/*.whl"))


def test_the_readmes_first_screen(tmp_path):
    follow("../README.md", tmp_path, kinds="sh")
    assert (tmp_path / "build/report.html").exists()
    assert list(tmp_path.glob("dist/*.whl"))


def test_starting_from_a_folder_and_then_porting(tmp_path):
    shutil.copytree(
        REPOSITORY / "tests/foreign", tmp_path / "theirs", ignore=shutil.ignore_patterns("several.hip", "broken.hip")
    )
    follow("init.md", tmp_path / "project")
    follow("porting.md", tmp_path / "project")
