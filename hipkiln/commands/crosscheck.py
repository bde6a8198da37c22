"""Run every variant on this machine's AMD GPU and on the emulator, and compare the two."""

import argparse
from collections import Counter

from hipkiln.commands import output
from hipkiln.commands.sessions import open_session
from hipkiln.console.output import say
from hipkiln.results.model import Status

_WORDS = {Status.PASSED: "agrees", Status.FAILED: "differs", Status.BLOCKED: "blocked"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kernels", nargs="*", metavar="KERNEL", help="the default is all")


def run(options: argparse.Namespace) -> int:
    from hipkiln.pipeline.crosscheck import crosscheck

    rows = []
    counts: Counter[Status] = Counter()
    with open_session(options) as session:
        for unit, gpu, outcome in crosscheck(session, options.kernels):
            word, detail = _WORDS[outcome.status], "\n".join(map(str, outcome.explanations))
            counts[outcome.status] += 1
            rows.append(
                {**unit._asdict(), "device": gpu.product, "driver": gpu.driver, "status": word, "detail": detail}
            )
            say(f"{word.upper() if outcome.status == Status.FAILED else word} {unit}: {detail}")
    is_ok = bool(counts[Status.PASSED]) and not counts[Status.FAILED]
    summary = f"{counts[Status.PASSED]} agree, {counts[Status.FAILED]} differ, {counts[Status.BLOCKED]} blocked"
    output.show(options, {"ok": is_ok, "results": rows}, [summary])
    return 0 if is_ok else 1
