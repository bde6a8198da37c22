"""A code object, loaded into emulated memory and decoded."""

import io
import re
import struct
import tempfile
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from elftools.elf.elffile import ELFFile

from hipkiln.codeobject import KernelInfo, bundle, read_kernels
from hipkiln.emulator import isa, text
from hipkiln.emulator.isa import Decoded
from hipkiln.emulator.isa.operands import Target
from hipkiln.emulator.memory import Memory
from hipkiln.emulator.text import Unknown
from hipkiln.emulator.waves import AGPR
from hipkiln.errors import Blocked
from hipkiln.toolchains import embedded
from hipkiln.toolchains.base import run

_ABS64, _RELATIVE64 = 3, 13
_GENERATIONS = {"gfx9": 9, "gfx10": 10, "gfx11": 11, "gfx120": 12, "gfx12-": 12}


class Descriptor(NamedTuple):
    """The fields of a kernel descriptor that say how its waves start."""

    rsrc1: int
    rsrc2: int
    properties: int


class Kernel(NamedTuple):
    info: KernelInfo
    descriptor: Descriptor
    target: Target
    entry: int
    code: list[Decoded]
    positions: dict[int, int]  # of each address in `code`
    vgprs: int
    code_start: int  # the address of the object's code
    asserts: bool


def generation_of(chip: str) -> int | None:
    return next((number for start, number in _GENERATIONS.items() if chip.startswith(start)), None)


class Program:
    def __init__(self, data: bytes, chip: str, memory: Memory) -> None:
        self._elf_bytes = bundle.device_code(data)
        if (generation := generation_of(chip)) is None:
            raise Blocked(f"the emulator does not have {chip}'s generation")
        self._generation, self._has_fnuz = generation, chip.startswith("gfx94")
        self._infos = {info.symbol: info for info in read_kernels(self._elf_bytes)}
        elf: Any = ELFFile(io.BytesIO(self._elf_bytes))
        segments = list(elf.iter_segments("PT_LOAD"))
        self.image = memory.allocate(max(s["p_vaddr"] + s["p_memsz"] for s in segments), "the code object's own data")
        self.image.data[:] = 0
        for segment in segments:
            self.image.data[segment["p_vaddr"] :][: segment["p_filesz"]] = np.frombuffer(segment.data(), np.uint8)
        self._relocate(elf)
        self._code_start = elf.get_section_by_name(".text")["sh_addr"]
        symbols = list(elf.get_section_by_name(".symtab").iter_symbols())
        self._addresses = {symbol.name: symbol["st_value"] for symbol in symbols}
        self._functions = {
            s.name: range(s["st_value"], s["st_value"] + s["st_size"])
            for s in symbols
            if s["st_info"]["type"] == "STT_FUNC"
        }

    @property
    def symbols(self) -> list[str]:
        return list(self._infos)

    def kernel(self, symbol: str) -> Kernel:
        """Raises Blocked, with their names, if it has instructions that the emulator lacks."""
        info = self._infos[symbol]
        target = Target(self._generation, info.wave_size, self._has_fnuz)
        descriptor = Descriptor(*struct.unpack_from("<IIH", self.image.data.data, self._addresses[f"{symbol}.kd"] + 48))
        if descriptor.rsrc1 >> 12 & 15:
            raise Blocked("the emulator rounds to nearest only")
        listing = _listing(self._elf_bytes, self._generation)
        own = [line for line in listing if line[0] in self._functions[symbol]]
        if any(line.startswith(("s_swappc", "s_setpc")) for _, _, line in own):
            called = [span for name, span in self._functions.items() if name not in self._infos]
            own = [line for line in listing if any(line[0] in span for span in (self._functions[symbol], *called))]
        code = self._decode(own, target)
        agprs = any(re.search(r"\ba[\d[]", line) for _, _, line in own)
        vgprs = AGPR + max(info.agprs, 1) if agprs else min(-(-max(info.vgprs, 4) // 8) * 8, AGPR)
        asserts = b"Device-side assertion" in self._elf_bytes
        index = {decoded.address: position for position, decoded in enumerate(code)}
        return Kernel(
            info,
            descriptor,
            target,
            index[self._functions[symbol].start],
            code,
            index,
            vgprs,
            self._code_start,
            asserts,
        )

    def _decode(self, lines: list[tuple[int, int, str]], target: Target) -> list[Decoded]:
        code = []
        unknown: dict[str, None] = {}
        indexing = ""
        for address, size, line in lines:
            # Between these two, gfx9 adds M0 to the register numbers of a move.
            if line.startswith("s_set_gpr_idx_o"):
                indexing = "s" * ("SRC0" in line) + "d" * ("DST" in line)
            elif indexing and line.startswith("v_"):
                line = re.sub(r"^v_(mov_)?", lambda m, mode=indexing: f"v_movrel{mode}_", line)  # type: ignore[misc]
            try:
                code.append(isa.decode(address, size, line, target, self.image.base))
            except Unknown as error:
                unknown[str(error)] = None
            except (ValueError, IndexError):  # its operands are not what its name led to expect
                unknown[f"this form of {line.split()[0]}"] = None
        if unknown:
            raise Blocked(f"the emulator does not have {', '.join(unknown)}")
        return code

    def _relocate(self, elf: Any) -> None:
        for section in elf.iter_sections("SHT_RELA"):
            symbols = elf.get_section(section["sh_link"])
            for relocation in section.iter_relocations():
                if relocation["r_info_type"] not in (_ABS64, _RELATIVE64):
                    raise Blocked(f"the emulator does not have relocation type {relocation['r_info_type']}")
                value = symbols.get_symbol(relocation["r_info_sym"])["st_value"] + relocation["r_addend"]
                struct.pack_into("<Q", self.image.data.data, relocation["r_offset"], self.image.base + value)


@lru_cache(maxsize=8)
def _listing(elf: bytes, generation: int) -> list[tuple[int, int, str]]:
    with tempfile.TemporaryDirectory() as name:
        (Path(name) / "code").write_bytes(elf)
        halves = ["--mattr=+real-true16"] if generation >= 11 else []
        return text.instructions(run([embedded.tool("llvm-objdump"), "-d", "-z", *halves, "code"], Path(name)))
