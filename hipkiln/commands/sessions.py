"""Open the project around the current folder, for a command that works in it without doit."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from hipkiln.commands import streams
from hipkiln.core import cancellation, files, settings
from hipkiln.project.project import load_project
from hipkiln.spec.load import find_root

if TYPE_CHECKING:
    from hipkiln.pipeline.session import Session


@contextmanager
def open_session(options: argparse.Namespace) -> Iterator["Session"]:
    """Lock the project, and yield a session on this machine alone. With `--json`, all output meanwhile is stderr's."""
    from hipkiln.pipeline.session import Session

    cancellation.handle_signals()
    root = find_root(Path.cwd())
    with (
        streams.diverted(options.json),
        files.lock_project(root),
        Session(load_project(root), settings.current(), uses_cluster=False) as session,
    ):
        yield session
