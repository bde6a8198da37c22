"""Which GPUs the gate may take evidence from. They are looked for in another process, like all that touches one."""

from typing import NamedTuple

from hipkiln import targets
from hipkiln.errors import KilnError
from hipkiln.spec.model import Arch


class Gpu(NamedTuple):
    name: str
    target: str
    description: str
    cu_count: int
    imitation: str | None

    def runs(self, arch: Arch) -> bool:
        return targets.best_match(self.target, {arch.name: arch.covers}) is not None


def find() -> list[Gpu] | str:
    """HIPKILN_DEVICE's, or else all. Text says why the one that was asked for cannot be had."""
    from hipkiln import devices

    try:
        name = devices.chosen()
        found = devices.present() if not name else [] if name.startswith("emulated") else [devices.get(name)]
        return [Gpu(d.name, d.target, d.description, d.cu_count, d.imitation) for d in found]
    except KilnError as error:
        return f"HIPKILN_DEVICE: {error}"
