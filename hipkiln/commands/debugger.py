"""What `blame` and `trace` share: the choice of a variant and a case."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from hipkiln.commands.sessions import open_session

if TYPE_CHECKING:
    from hipkiln.pipeline.debug import Debugger


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("variant", metavar="ARCH:KERNEL[:VARIANT]")
    parser.add_argument("--case", help="a case as the gate prints it; the default is the first")


@contextmanager
def open_debugger(options: argparse.Namespace) -> Iterator["Debugger"]:
    from hipkiln.pipeline.debug import Debugger

    with open_session(options) as session:
        yield Debugger(session, options.variant, options.case)
