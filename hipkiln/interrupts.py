"""End a run at once on Ctrl-C or SIGTERM, with every process that it has started.

Nothing unwinds. To the thread that waits for it, a killed compiler or check looks like a failure, which it would
record. So the threads are halted first, the processes are killed next, and then the run exits. What it has
written is whole, because files are replaced atomically.
"""

import atexit
import os
import select
import signal
import socket
import sys
import threading
import time
from collections import defaultdict
from contextlib import suppress
from typing import NoReturn

STATUS = 130
_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_GRACE = 2.0  # seconds for removing temporary folders, after which the run exits regardless
# A thread halts at the first of these. A rename is let through, since it only completes a write.
_EFFECTS = frozenset(("open", "os.mkdir", "os.remove", "os.system", "socket.connect", "subprocess.Popen"))
_channel: list[socket.socket] = []  # Python writes each signal's number to the second, the moment that it arrives
_stopper: list[int] = []
prefix = ""  # of the last message: what clears the line of progress, while there is one


def install() -> None:
    if _channel or threading.current_thread() is not threading.main_thread():
        return
    _channel.extend(socket.socketpair())
    _channel[1].setblocking(False)
    signal.set_wakeup_fd(_channel[1].fileno(), warn_on_full_buffer=False)
    for number in _SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as a script's background jobs have it
            signal.signal(number, lambda *_: _halt())
    os.register_at_fork(after_in_child=_uninstall)
    threading.Thread(target=_watch, daemon=True).start()
    shield(True)


def shield(is_on: bool) -> None:
    """Keep Ctrl-C from what this thread starts. A Python would answer it with a traceback, and any other by failing."""
    if _channel:
        signal.pthread_sigmask(signal.SIG_BLOCK if is_on else signal.SIG_UNBLOCK, [signal.SIGINT])


def expect_workers() -> None:
    """Call this before the first check. Starting multiprocessing's tracker lifts the shield, so it is done apart."""
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()
    shield(True)


def hold() -> None:
    """Never returns once a signal has come. A SIGTERM to the whole group can kill a check before `_watch` wakes."""
    if _channel and not is_stopping():
        with suppress(BlockingIOError):
            if set(_SIGNALS).intersection(_channel[0].recv(256, socket.MSG_PEEK | socket.MSG_DONTWAIT)):
                _halt()


def is_stopping() -> bool:
    """Whether this is the thread that ends the run."""
    return threading.get_ident() in _stopper


def _watch() -> None:
    while _channel[0].recv(1, socket.MSG_PEEK)[0] not in _SIGNALS:
        _channel[0].recv(1)
    try:
        _stopper.append(threading.get_ident())
        sys.addaudithook(lambda event, _: _halt() if event in _EFFECTS and not is_stopping() else None)
        last, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
        for stream in (1, 2):
            os.dup2(nowhere, stream)
        killed = _kill_descendants()
        threading.Thread(target=_halt, daemon=True).start()
        for process in killed:
            with suppress(OSError):  # it is gone already, or is not this process's own child
                select.select([os.pidfd_open(process)], [], [])
                os.waitpid(process, 0)
        with suppress(OSError):
            os.write(last, f"{prefix * os.isatty(last)}Interrupted\n".encode())
        atexit._run_exitfuncs()  # they remove the temporary folders
    finally:
        os._exit(STATUS)


def _halt() -> NoReturn:
    time.sleep(_GRACE)
    os._exit(STATUS)


def _kill_descendants() -> set[int]:
    """All are stopped before any is killed: the children of a dead process could no longer be found."""
    stopped: set[int] = set()
    while found := _descendants() - stopped:
        _send(found, signal.SIGSTOP)
        stopped |= found
    _send(stopped, signal.SIGKILL)
    return stopped


def _send(processes: set[int], number: int) -> None:
    for process in processes:
        with suppress(OSError):
            os.kill(process, number)


def _descendants() -> set[int]:
    children = defaultdict(list)
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb", buffering=0) as file:
            children[int(file.read(512).rpartition(b")")[2].split()[1])].append(int(name))
    found = [os.getpid()]
    for process in found:
        found += children.pop(process, ())
    return set(found[1:])


def _uninstall() -> None:
    """A signal to a forked child must not end its parent."""
    shield(False)
    _channel.clear()
    signal.set_wakeup_fd(-1)
    for number in _SIGNALS:
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
