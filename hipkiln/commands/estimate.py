"""Estimate each variant's time at each bench shape, on a card that need not be here."""

import argparse
from typing import TYPE_CHECKING, Any

import msgspec

from hipkiln.commands import output
from hipkiln.commands.sessions import open_session
from hipkiln.timemodel import cards

if TYPE_CHECKING:
    from hipkiln.estimates.jobs import Estimate
    from hipkiln.pipeline.estimate import EstimatedShape


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kernel", nargs="?", metavar="KERNEL", help="or KERNEL:VARIANT; the default is all")
    parser.add_argument("--card", action="append", default=[], help="may be repeated; the default is one for each arch")
    parser.add_argument("--arch", action="append", default=[], help="may be repeated; the default is all")
    parser.add_argument("--cards", action="store_true", help="list the cards; --json has every fact and its source")


def run(options: argparse.Namespace) -> int:
    from hipkiln.console.estimate import describe_estimates
    from hipkiln.estimates.jobs import Estimate
    from hipkiln.pipeline.estimate import estimate

    if options.cards:
        known = list(cards.list_cards().values())
        output.show(options, {"cards": msgspec.to_builtins(known)}, map(_describe_card, known))
        return 0
    with open_session(options) as session:
        rows = estimate(session, options.kernel, options.card, options.arch)
    results, skipped = [], []
    for row in rows:
        subject = {**row.unit.id._asdict(), "card": row.card.name, "shape": row.bench.shape if row.bench else None}
        if isinstance(row.outcome, Estimate):
            results.append(subject | _to_fields(row, row.outcome))
        else:
            skipped.append(subject | {"reason": row.outcome.reason})
    output.show(options, {"results": results, "skipped": skipped}, describe_estimates(rows))
    return 0 if results and not any(each["shape"] is not None for each in skipped) else 1


def _describe_card(card: cards.Card) -> str:
    facts = f"{card.compute_units:3} CUs at {card.megahertz} MHz, {card.gigabytes_per_s:4} GB/s"
    return f"{card.name:12} {card.arch:8} {facts}{' (default)' if cards.find_default_card(card.arch) is card else ''}"


def _to_fields(row: "EstimatedShape", estimate: "Estimate") -> dict[str, Any]:
    launch_fields = ("symbol", "microseconds", "limit", "parts", "blocks", "waves_per_simd")
    return {
        "evidence": "estimated",
        "microseconds": estimate.microseconds,
        "range": estimate.range,
        "limit": estimate.limit,
        "measured_microseconds": row.measured,
        "error": estimate.microseconds / row.measured - 1 if row.measured else None,
        "routed": row.is_routed,
        "lines": [line._asdict() for line in row.lines],
        "bytes": estimate.memory_bytes,
        "flops": estimate.flops,
        "launches": [{name: getattr(launch, name) for name in launch_fields} for launch in estimate.launches],
    }
