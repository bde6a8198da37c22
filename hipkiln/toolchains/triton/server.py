"""The process that holds Triton. It imports it once, and forks for each compile.

So the project's Python, and the options that Triton sets in LLVM, never reach a later compile.
"""

import json
import os
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hipkiln.toolchains.triton import DONE, lowering
from hipkiln.toolchains.triton.loading import Loader


def serve() -> None:
    for line in sys.stdin:
        if not (child := os.fork()):
            try:
                _compile(json.loads(line))
                os._exit(0)
            finally:
                os._exit(1)
        print(f"\n{DONE}{os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])}", flush=True)


def _compile(request: Mapping[str, Any]) -> None:
    """Leaves `answer`, `log` and perhaps `output` in the request's folder."""
    folder = Path(request["folder"])
    os.chdir(request["root"])
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    log = os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(log, stream)
    os.environ["TMPDIR"] = os.environ["TRITON_HOME"] = tempfile.tempdir = str(folder)
    loader = Loader(request["searched"])
    compilation = lowering.Compilation(request["arch"], request["source"], request["flags"], loader)
    try:
        data, facts = compilation.run()
        answer = {"facts": facts, "read": loader.read(), "warnings": compilation.warnings}
        (folder / "output").write_bytes(data)
    except (Exception, SystemExit) as error:
        answer = {"error": compilation.describe(error)}
    sys.stdout.flush()
    (folder / "answer").write_text(json.dumps(answer))
