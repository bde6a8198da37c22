"""The arithmetic that NumPy lacks, or does otherwise."""

from functools import cache

import numpy as np

from hipkiln.emulator.waves import Array


def wide(x: Array) -> Array:
    return x.astype(np.float64 if x.dtype.kind in "fV" else np.int64)


def fma(a: Array, b: Array, c: Array) -> Array:
    """With one rounding. Only a denormal result may get a second."""
    if a.dtype != np.float64:
        product = np.multiply(a, b, dtype=np.float64)  # exact
        total = product + c
        half = 1 << 51 - np.finfo(a.dtype).nmant
        if (ties := total.view(np.uint64) & 2 * half - 1 == half).any():
            places = np.nonzero(ties)
            total[places] = _sum_to_odd(*(np.broadcast_to(x, ties.shape)[places] for x in (product, c)))
        return total.astype(a.dtype)
    # Dekker's product and Knuth's sum give what each rounding lost. Scaling keeps their parts in range.
    (a_part, a_power), (b_part, b_power), (c_part, c_power) = np.frexp(a), np.frexp(b), np.frexp(c)
    power = np.maximum(a_power + b_power, np.where(c == 0, -4000, c_power))
    product = a_part * b_part
    (a_high, a_low), (b_high, b_low) = _halves(a_part), _halves(b_part)
    lost = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    product, lost = (np.ldexp(x, a_power + b_power - power) for x in (product, lost))
    total, error = _two_sum(product, np.ldexp(c_part, np.maximum(c_power - power, -900)))
    result = np.ldexp(total + _sum_to_odd(error, lost), power)
    ordinary = np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0)
    return np.where(ordinary & np.isfinite(c), result, np.where(ordinary, c, a * b + c))


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    total = a + b
    taken = total - a
    return total, (a - (total - taken)) + (b - taken)


def _sum_to_odd(a: Array, b: Array) -> Array:
    """An inexact sum gets an odd last bit, so that a later rounding does not take it for a tie."""
    total, error = _two_sum(a, b)
    return np.where((error != 0) & (total.view(np.uint64) & 1 == 0), np.nextafter(total, error * np.inf), total)


def _halves(x: Array) -> tuple[Array, Array]:
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def to_integer(x: Array, dtype: str) -> Array:
    """Towards zero, saturating, and 0 for NaN."""
    limits = np.iinfo(dtype)
    return np.nan_to_num(wide(x)).clip(limits.min, limits.max).astype(np.int64).astype(dtype)


def half_towards_zero(x: Array) -> Array:
    nearest = x.astype(np.float16)
    return (nearest.view(np.uint16) - (np.abs(nearest.astype(np.float32)) > np.abs(x))).view(np.float16)


def pack(low: Array, high: Array) -> Array:
    return low.view(np.uint16).astype(np.uint32) | high.view(np.uint16).astype(np.uint32) << 16


def smaller(a: Array, b: Array) -> Array:
    """A NaN is ignored, and -0 is below +0."""
    return np.where((a < b) | (b != b) | (a == b) & np.signbit(a), a, b) if a.dtype.kind == "f" else np.minimum(a, b)


def larger(a: Array, b: Array) -> Array:
    return np.where((a > b) | (b != b) | (a == b) & np.signbit(b), a, b) if a.dtype.kind == "f" else np.maximum(a, b)


def median(a: Array, b: Array, c: Array) -> Array:
    middle = larger(smaller(a, b), smaller(larger(a, b), c))
    return np.where((a != a) | (b != b) | (c != c), smaller(smaller(a, b), c), middle)


def fraction(x: Array) -> Array:
    return np.minimum(x - np.floor(x), np.nextafter(x.dtype.type(1), x.dtype.type(0)))


def in_class(x: Array, classes: Array) -> Array:
    """The bits are: signalling and quiet NaN, then -inf, normal, denormal and zero, and those again upwards."""
    size = np.abs(x)
    rank = (size > 0).astype(np.uint32) + (size >= np.finfo(x.dtype).tiny) + np.isinf(x)
    quiet = x.view(f"u{x.itemsize}") >> np.finfo(x.dtype).nmant - 1 & 1
    return (classes >> np.where(x != x, quiet, np.where(np.signbit(x), 5 - rank, 6 + rank)) & 1) != 0


def division_fixup(quotient: Array, divisor: Array, dividend: Array) -> Array:
    """The end of a division.

    Hardware scales extreme operands before the steps and mends special cases here, to reach IEEE's quotient.
    The emulator does not scale, so for those operands it takes IEEE's quotient itself.
    """
    bound = 2.0 ** (np.finfo(quotient.dtype).maxexp // 3)
    a, b = np.abs(wide(dividend)), np.abs(wide(divisor))
    ordinary = (np.minimum(a, b) > 1 / bound) & (np.maximum(a, b) < bound)
    return np.where(ordinary, np.copysign(quotient, dividend / divisor), dividend / divisor)


def trig_preop(x: Array, segment: Array) -> Array:
    """53 bits of 2/pi, from where the reduction of x needs them."""
    exponent = (x.view(np.uint64) >> 52 & 0x7FF).astype(np.int64)
    shift = (segment & 31).astype(np.int64) * 53 + np.maximum(exponent - 1077, 0)
    bits = np.vectorize(lambda n: float(_two_over_pi() << int(n) >> 1201 - 53 & 2**53 - 1), otypes="d")(shift)
    return np.ldexp(bits, np.where(exponent >= 1968, 128, 0) - 53 - shift)


@cache
def _two_over_pi() -> int:
    """Its first 1,201 bits, by Machin's formula."""
    one = 1 << 1300

    def arctan_of_inverse(n: int) -> int:
        return sum((-1) ** k * (one // n ** (2 * k + 1) // (2 * k + 1)) for k in range(300))

    return (one << 1202) // (16 * arctan_of_inverse(5) - 4 * arctan_of_inverse(239))


def extract(x: Array, offset: Array, width: Array) -> Array:
    """A bit field, sign-extended if x is signed."""
    bits = 8 * x.itemsize
    spare = (bits - np.minimum(width, bits)).astype(x.dtype)
    return np.where(width == 0, 0, x >> offset.astype(x.dtype) << spare >> spare)


def leading_zeros(x: Array) -> Array:
    """-1 for 0, as for the next."""
    smeared = x
    for shift in (1, 2, 4, 8, 16, 32):
        smeared = smeared | smeared >> shift
    return np.where(x == 0, -1, 8 * x.itemsize - np.bitwise_count(smeared).astype(np.int32))


def trailing_zeros(x: Array) -> Array:
    return np.where(x == 0, -1, np.bitwise_count(~x & x - 1).astype(np.int32))


def reverse_bits(x: Array) -> Array:
    bits = np.unpackbits(np.ascontiguousarray(x)[..., None].view(np.uint8), axis=-1, bitorder="little")
    return np.packbits(bits[..., ::-1], axis=-1, bitorder="little").view(x.dtype)[..., 0]


def low_24(x: Array) -> Array:
    return x << 8 >> 8


def high_product(a: Array, b: Array) -> Array:
    return wide(a) * wide(b) >> 32


def permute_bytes(a: Array, b: Array, selectors: Array) -> Array:
    both = a.astype(np.uint64) << 32 | b
    result = np.zeros((1, 1), np.uint32)
    for shift in range(0, 32, 8):
        which = (selectors >> shift & 255).astype(np.uint64)
        signs = (both >> (which & 3) * 16 + 15 & 1) * 255
        byte = np.select([which < 8, which < 12, which == 12], [both >> (which & 7) * 8 & 255, signs, 0 * signs], 255)
        result = result | byte.astype(np.uint32) << shift
    return result


def truth_table(a: Array, b: Array, c: Array, table: int) -> Array:
    result = a & 0
    for row in range(8):
        if table >> row & 1:
            result = result | (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return result


def pieces(x: Array, width: int, signed: bool) -> list[Array]:
    typed = x.view(np.int32 if signed else np.uint32)
    return [wide(typed << 32 - shift - width >> 32 - width) for shift in range(0, 32, width)]


def integer_dot(a: Array, b: Array, width: int, a_signed: bool, b_signed: bool) -> Array:
    pairs = zip(pieces(a, width, a_signed), pieces(b, width, b_signed), strict=True)
    return np.add.reduce([x * y for x, y in pairs])


def float_dot(a: Array, b: Array, dtype: np.dtype) -> Array:
    low, high = (
        wide((a >> s).astype(np.uint16).view(dtype)) * wide((b >> s).astype(np.uint16).view(dtype)) for s in (0, 16)
    )
    return low + high
