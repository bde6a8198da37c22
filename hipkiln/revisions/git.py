"""What is asked of git. Nothing here changes a working tree or its index."""

import os
import shutil
import subprocess
from pathlib import Path

from hipkiln.errors import KilnError
from hipkiln.layout import BUILD_FOLDER


def run(folder: Path, *words: str, **env: str) -> str:
    try:
        done = subprocess.run(["git", *words], cwd=folder, env=os.environ | env, capture_output=True, check=False)
    except OSError as error:
        raise KilnError(f"cannot run git: {error.strerror}") from None
    if done.returncode:
        raise KilnError(f"git {words[0]}: {done.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def commit(root: Path, revision: str) -> str:
    run(root, "rev-parse", "--git-dir")
    try:
        return run(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except KilnError:
        raise KilnError(f"{revision!r} is no commit of this repository") from None


def export(root: Path, revision: str | None, folder: Path) -> Path:
    """Put the project's files in a new folder under an empty one. Without a revision, they are the working tree's."""
    (copy := folder / "project").mkdir()
    if revision is None:
        for name in filter(None, run(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")):
            if os.path.isfile(root / name) and not name.startswith(f"{BUILD_FOLDER}/"):
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(root / name, copy / name)
    else:
        top, prefix = Path(run(root, "rev-parse", "--show-toplevel")), run(root, "rev-parse", "--show-prefix")
        index = str(folder / "index")
        run(top, "read-tree", f"{revision}:{prefix}", GIT_INDEX_FILE=index)
        run(top, "checkout-index", "--all", "--ignore-skip-worktree-bits", f"--prefix={copy}/", GIT_INDEX_FILE=index)
    return copy


def introducing(root: Path, path: str, text: str) -> str | None:
    """The first commit in which a file holds the text."""
    return next(iter(run(root, "log", "--reverse", "--format=%H", f"-S{text}", "--", path).split()), None)
