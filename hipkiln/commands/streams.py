"""Keep stdout for a command's answer."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def diverted(is_on: bool) -> Iterator[None]:
    """Send to stderr whatever a generator, a reference, a kernel or a driver prints, here or in a new process."""
    sys.stdout.flush()
    kept = os.dup(1)
    try:
        os.dup2(2 if is_on else kept, 1)
        yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)
