"""The attribute sections of a cubin. They give an argument's size, but not whether it is a pointer."""

import struct
from collections.abc import Iterator
from typing import Any

from hipkiln.codeobject import KernelInfo

_MAX_THREADS, _MIN_STACK_SIZE, _KPARAM_INFO, _REGCOUNT, _KPARAM_INFO_V2 = 0x05, 0x12, 0x17, 0x2F, 0x45
_EXACT_THREADS = 0x10
_SIZED = 4  # the one format whose value follows the attribute's header
_ENTRY = 0x10  # in st_other: a __global__ function
_IDLE = {0xB82, 0xA02, 0x94D, 0x947, 0x918}  # LDC and MOV of the stack pointer, EXIT, BRA, NOP
RESERVED_LDS = 1024  # the driver's share of each block's shared memory


def read(elf: Any) -> list[KernelInfo]:
    sections = {section.name: section for section in elf.iter_sections()}
    if ".nv.info" not in sections:
        return []
    by_symbol = {
        (attribute, *struct.unpack_from("<I", value)): struct.unpack_from("<I", value, 4)[0]
        for attribute, value in _attributes(sections[".nv.info"].data())
        if attribute in (_REGCOUNT, _MIN_STACK_SIZE)
    }
    table = sections[".symtab"]
    raw = table.data()
    found = []
    for index, symbol in enumerate(table.iter_symbols()):
        if symbol["st_info"]["type"] != "STT_FUNC" or not raw[index * table["sh_entsize"] + 5] & _ENTRY:
            continue
        args, max_block = [], 1024
        for attribute, value in _attributes(sections[f".nv.info.{symbol.name}"].data()):
            if attribute in (_KPARAM_INFO, _KPARAM_INFO_V2):
                _, _, offset, packed = struct.unpack("<IHHI", value)
                args.append(("unknown", offset, packed >> 18 if attribute == _KPARAM_INFO else packed & 0xFFFF))
            elif attribute in (_MAX_THREADS, _EXACT_THREADS):
                x, y, z = struct.unpack("<III", value)
                max_block = x * y * z
        args.sort()
        code = sections[f".text.{symbol.name}"].data()
        shared = sections.get(f".nv.shared.{symbol.name}")
        reserved = RESERVED_LDS if any(name.startswith(".nv.shared.reserved") for name in sections) else 0
        found.append(
            KernelInfo(
                symbol=symbol.name,
                args=args,
                kernarg_bytes=max((offset + size for _, offset, size in args), default=0),
                wave_size=32,
                max_block=max_block,
                vgprs=by_symbol[_REGCOUNT, index],
                agprs=0,
                sgprs=0,
                lds_bytes=max(shared["sh_size"] - reserved, 0) if shared else 0,
                scratch_bytes=by_symbol.get((_MIN_STACK_SIZE, index), 0),
                vgpr_spills=0,  # only ptxas knows, and the toolchain asks it
                sgpr_spills=0,
                code_bytes=len(code),
                is_empty=all(word & 0xFFF in _IDLE for word, _ in struct.iter_unpack("<QQ", code)),
            )
        )
    return found


def _attributes(data: bytes) -> Iterator[tuple[int, bytes]]:
    position = 0
    while position < len(data):
        form, attribute, size = struct.unpack_from("<BBH", data, position)
        position += 4
        if form == _SIZED:
            yield attribute, data[position : position + size]
            position += size
