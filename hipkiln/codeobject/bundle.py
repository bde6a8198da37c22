"""Clang's offload bundle: a table of (offset, size, target) and then each target's file."""

import struct
from collections.abc import Sequence

MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
ALIGNMENT = 4096


def unpack(data: bytes) -> list[tuple[bytes, bytes]]:
    """Each target's name and file."""
    (count,) = struct.unpack_from("<Q", data, len(MAGIC))
    position = len(MAGIC) + 8
    entries = []
    for _ in range(count):
        offset, size, length = struct.unpack_from("<QQQ", data, position)
        position += 24 + length
        entries.append((data[position - length : position], data[offset : offset + size]))
    return entries


def pack(entries: Sequence[tuple[bytes, bytes]]) -> bytes:
    head = MAGIC + struct.pack("<Q", len(entries))
    start = len(head) + sum(24 + len(target) for target, _ in entries)
    body = b""
    for target, content in entries:
        body += bytes(-(start + len(body)) % ALIGNMENT)
        head += struct.pack("<QQQ", start + len(body), len(content), len(target)) + target
        body += content
    return head + body


def device_code(data: bytes) -> bytes:
    """The ELF file in a bundle for one arch, or the data itself if it is no bundle."""
    if not data.startswith(MAGIC):
        return data
    return next(content for target, content in unpack(data) if not target.startswith(b"host"))
