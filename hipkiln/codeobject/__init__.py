"""Read built objects: symbols, arguments, registers, LDS and spills."""

from typing import Any, NamedTuple


class KernelInfo(NamedTuple):
    symbol: str
    args: list[tuple[str, int, int]]  # kind, offset, size; the kind is pointer, value, unknown, null or hidden_*
    kernarg_bytes: int
    wave_size: int
    max_block: int
    vgprs: int  # with the accumulation registers, where they share a file
    agprs: int
    sgprs: int
    lds_bytes: int
    scratch_bytes: int
    vgpr_spills: int
    sgpr_spills: int
    code_bytes: int
    is_empty: bool

    def with_nulls(self, count: int) -> "KernelInfo":
        """Its last few arguments are the compiler's own, and a launch passes null pointers for them."""
        if not count:
            return self
        last = [arg for arg in self.args if not arg[0].startswith("hidden")][-count:]
        return self._replace(args=[("null", arg[1], arg[2]) if arg in last else arg for arg in self.args])

    def resources(self) -> dict[str, Any]:
        """As the hash manifest lists them."""
        found = self._asdict() | {"args": [arg for arg in self.args if not arg[0].startswith("hidden")]}
        del found["symbol"], found["is_empty"]
        return found


def read_kernels(data: bytes) -> list[KernelInfo]:
    """The kernels in an offload bundle, an AMD code object or a cubin."""
    import io

    from elftools.elf.elffile import ELFFile

    from hipkiln.codeobject import amdgpu, bundle, cubin

    elf = ELFFile(io.BytesIO(bundle.device_code(data)))
    return cubin.read(elf) if elf["e_machine"] == "EM_CUDA" else amdgpu.read(elf)
