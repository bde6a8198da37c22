"""Make a precompiled HIP header quicker to load.

At the end of each HIP compile, clang loads every function that a precompiled header defines, only to look among
them for callers of functions with postponed errors. That is a quarter of a small kernel's compile, and it finds
nothing: the source's own functions are searched regardless, with all that they call. The list of those functions is
one record of the header's bitstream, and clang skips a record whose code it does not know.
"""

from contextlib import suppress

_AST_BLOCK = 8
_DECLS_TO_CHECK_FOR_DEFERRED_DIAGS = 64
_END, _BLOCK, _DEFINE, _PLAIN = range(4)
_LITERAL, _FIXED, _VARIABLE, _ARRAY, _CHAR, _BLOB = range(6)


class _Bits:
    """LLVM's bitstream container."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.position = 32

    def fixed(self, width: int) -> int:
        start, shift = divmod(self.position, 8)
        if start >= len(self.data):
            raise IndexError
        self.position += width
        return int.from_bytes(self.data[start : start + width // 8 + 2], "little") >> shift & (1 << width) - 1

    def variable(self, width: int) -> int:
        value = shift = 0
        while True:
            more, chunk = divmod(self.fixed(width), 1 << width - 1)
            value |= chunk << shift
            shift += width - 1
            if not more:
                return value

    def skip(self, size: int) -> None:
        """To the next word, and then over so many bytes."""
        self.position += -self.position % 32 + 8 * size

    def block(self) -> tuple[int, int, int]:
        """Its id, the width of the tags in it, and its size in bytes."""
        name, width = self.variable(8), self.variable(4)
        self.skip(0)
        return name, width, 4 * self.fixed(32)

    def field(self) -> tuple[int, int]:
        if self.fixed(1):
            return _LITERAL, self.variable(8)
        kind = self.fixed(3)
        return kind, self.variable(5) if kind in (_FIXED, _VARIABLE) else 6

    def skip_record(self, fields: list[tuple[int, int]]) -> None:
        for index, (kind, width) in enumerate(fields):
            if kind == _ARRAY:
                self.skip_record([fields[index + 1]] * self.variable(6))
                return
            if kind == _BLOB:
                self.skip(self.variable(6))
                self.skip(0)
            elif kind != _LITERAL:
                (self.variable if kind == _VARIABLE else self.fixed)(width)


def lightened(data: bytes) -> bytes:
    """The header without that list, or as it is if its format is not the expected one."""
    with suppress(IndexError):
        if data.startswith(b"CPCH") and (position := _find(_Bits(data))):
            # The code is two chunks of six bits. One more bit in the second makes it 576.
            index, bit = divmod(position + 10, 8)
            return data[:index] + bytes([data[index] | 1 << bit]) + data[index + 1 :]
    return data


def _find(bits: _Bits) -> int | None:
    while bits.fixed(2) == _BLOCK:
        name, width, size = bits.block()
        if name == _AST_BLOCK:
            return _find_in_block(bits, width)
        bits.skip(size)
    return None


def _find_in_block(bits: _Bits, width: int) -> int | None:
    layouts = []
    while (tag := bits.fixed(width)) != _END:
        if tag == _BLOCK:
            bits.skip(bits.block()[2])
        elif tag == _DEFINE:
            layouts.append([bits.field() for _ in range(bits.variable(5))])
        elif tag == _PLAIN:
            position = bits.position
            if bits.variable(6) == _DECLS_TO_CHECK_FOR_DEFERRED_DIAGS:
                return position
            bits.skip_record([(_ARRAY, 0), (_VARIABLE, 6)])
        else:
            bits.skip_record(layouts[tag - 4])
    return None
