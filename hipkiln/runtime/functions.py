"""The functions that manifest expressions may call."""

from builtins import max, min  # noqa: UP029

__all__ = ["aligned", "cdiv", "max", "min", "next_pow2"]


def cdiv(a: int, b: int) -> int:
    return -(-a // b)


def next_pow2(n: int) -> int:
    return 1 << max(int(n) - 1, 0).bit_length()


def aligned(address: int, size: int) -> bool:
    return address % size == 0
