"""The chips that hipkiln knows, read from chips.yaml."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from hipkiln.errors import Problems
from hipkiln.spec import document

NUMBERS = ("wave_size", "lds_bytes", "lds_pool", "vgprs", "vgpr_step", "agprs", "max_waves", "simds")


@dataclass(frozen=True)
class Chip:
    name: str
    families: tuple[str, ...]
    features: tuple[str, ...]
    has: frozenset[str]
    wave_size: int
    wave_sizes: tuple[int, ...]
    vgprs: int
    vgpr_step: int
    agprs: int
    max_waves: int
    simds: int
    lds_bytes: int
    lds_pool: int
    generic: str | None = None

    @property
    def is_nvidia(self) -> bool:
        return self.name.startswith("sm_")


@cache
def chips() -> Mapping[str, Chip]:
    rows = document.parse(Path(__file__).with_name("chips.yaml").read_bytes(), "chips.yaml", Problems())
    assert rows is not None
    del rows["version"]
    found: dict[str, Chip] = {}
    for name, row in rows.items():
        fields: dict[str, Any] = dict(vars(found[row.pop("like")])) if "like" in row else {"has": frozenset()}
        has = fields["has"].union(row.pop("has", ())).difference(row.pop("lacks", ()))
        fields |= {key: tuple(value) if isinstance(value, list) else value for key, value in row.items()}
        fields.update(name=name, has=has)
        found[name] = Chip(**fields)
    return found


@cache
def capabilities() -> frozenset[str]:
    return frozenset(name for chip in chips().values() for name in chip.has)


def predicate_of(tag: str) -> str:
    return "is_" + tag.replace("-", "_")
