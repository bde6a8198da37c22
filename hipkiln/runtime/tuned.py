"""Look a call up in a kernel's tuning records."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    # For each device's product and compute units: candidates, each with the range of each scalar that it won
    Winners = Mapping[tuple[str, int], Sequence[tuple[str, Mapping[str, tuple[float | None, float | None]]]]]
else:
    Winners = dict


def winner(records: Winners, product: str | None, scalars: Mapping[str, Any]) -> tuple[str | None, str]:
    """The candidate, and whether it was tuned on this `device` or on another of the `arch`.

    Raises KeyError with a scalar that is not given, if the answer depends on it.
    """
    if not records:
        return None, "arch"
    count = scalars.get("cu_count") or 0
    device = (product or "", count)
    if not (is_own := device in records):
        device = min(records, key=lambda other: abs(other[1] - count) if count else -other[1])
    found = missing = None
    for name, ranges in records[device]:
        for scalar, (low, high) in ranges.items():
            if (value := scalars.get(scalar)) is None:
                missing = scalar
            elif (low is not None and value < low) or (high is not None and value >= high):
                break
        else:
            if found not in (None, name) and missing:
                raise KeyError(missing)
            found = found or name
    return found, "device" if is_own else "arch"
