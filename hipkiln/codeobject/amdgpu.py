"""The metadata note of an AMD code object."""

import struct
from typing import Any

import msgpack

from hipkiln.codeobject import KernelInfo

_NT_AMDGPU_METADATA = 32
_KINDS = {"global_buffer": "pointer", "dynamic_shared_pointer": "pointer", "by_value": "value"}
_SOPP = 0b101111111  # the top bits of s_endpgm, s_nop, waits and branches, on every family


def _metadata(section: Any) -> dict[str, Any]:
    for note in section.iter_notes():
        if note["n_name"] == "AMDGPU" and note["n_type"] == _NT_AMDGPU_METADATA:
            return dict(msgpack.unpackb(note["n_descdata"]))
    return {}


def read(elf: Any) -> list[KernelInfo]:
    sections = {section.name: section for section in elf.iter_sections()}
    kernels = _metadata(sections[".note"]).get("amdhsa.kernels")
    if not kernels:
        return []
    text = sections[".text"]
    code = text.data()
    symbols = {symbol.name: symbol for symbol in sections[".dynsym"].iter_symbols()}
    found = []
    for kernel in kernels:
        symbol = symbols[kernel[".name"]]
        start = symbol["st_value"] - text["sh_addr"]
        body = code[start : start + symbol["st_size"]]
        args = kernel.get(".args", ())
        found.append(
            KernelInfo(
                symbol=kernel[".name"],
                args=[(_KINDS.get(a[".value_kind"], a[".value_kind"]), a[".offset"], a[".size"]) for a in args],
                kernarg_bytes=kernel[".kernarg_segment_size"],
                wave_size=kernel[".wavefront_size"],
                max_block=kernel[".max_flat_workgroup_size"],
                vgprs=kernel[".vgpr_count"],
                agprs=kernel.get(".agpr_count", 0),
                sgprs=kernel[".sgpr_count"],
                lds_bytes=kernel[".group_segment_fixed_size"],
                scratch_bytes=kernel[".private_segment_fixed_size"],
                vgpr_spills=kernel.get(".vgpr_spill_count", 0),
                sgpr_spills=kernel.get(".sgpr_spill_count", 0),
                code_bytes=len(body),
                is_empty=all(word >> 23 == _SOPP for (word,) in struct.iter_unpack("<I", body)),
            )
        )
    return found
