"""The vector unit's arithmetic."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hipkiln.emulator.isa import numeric as n
from hipkiln.emulator.isa.operands import TYPES
from hipkiln.emulator.isa.rows import COMPARISONS, FLOAT_COMPARISONS, FLOATS, row
from hipkiln.emulator.isa.scalar import LOGIC, count, unsigned
from hipkiln.emulator.waves import Array

BITS = ("b16", "b32", "b64")
SHORT = ("u16", "i16")
INTEGERS = (*SHORT, "u32", "i32")
NUMBERS = (*INTEGERS, *FLOATS)


def exactly(function: Callable[..., Any]) -> Callable[..., Any]:
    """Correctly rounded, where hardware is within an ulp or so."""
    return lambda a: function(n.wide(a))


def keeping_nan(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, b: np.where((a != a) | (b != b), a + b, function(a, b))


def twice(first: Callable[..., Any], second: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, b, c: second(first(a, b), c)


def mad_64(a: Array, b: Array, c: Array) -> tuple[Array, Array]:
    product = a.astype(c.dtype) * b.astype(c.dtype)
    total = product + c
    # The second result is bit 64 of the exact sum.
    return total, total < c if c.dtype.kind == "u" else (product >> 1) + (c >> 1) + (product & c & 1) < 0


def bits_below(mask: Array, total: Array, first_lane: int, lane: Array) -> Array:
    below = (1 << (n.wide(lane) - first_lane).clip(0, 32)) - 1
    return np.bitwise_count(mask & below) + total


# Moves and bits
row("v_mov_T v_accvgpr_read_T v_accvgpr_write_T v_accvgpr_mov_T", "T <- T", lambda a: a, BITS)
row("v_swap_T", "T T <- T:0 T:1", lambda a, b: (b.copy(), a.copy()), BITS)
row("v_cndmask_b32", "u32 <- u32 u32 mask", lambda a, b, mask: np.where(mask, b, a))
row("v_cndmask_b16", "f16 <- f16 f16 mask", lambda a, b, mask: np.where(mask, b, a))
for name in ("and", "or", "xor", "xnor"):
    row(f"v_{name}_T", "T <- T T", LOGIC[name], BITS)
row("v_not_T", "T <- T", np.invert, BITS)
row("v_and_or_b32", "u32 <- u32 u32 u32", lambda a, b, c: a & b | c)
row("v_or3_b32", "u32 <- u32 u32 u32", lambda a, b, c: a | b | c)
row("v_xor3_b32", "u32 <- u32 u32 u32", lambda a, b, c: a ^ b ^ c)
row("v_bitop3_T", "T <- T T T", lambda a, b, c, *, bitop3: n.truth_table(a, b, c, bitop3), BITS)
for kind, places in (("16", "u16"), ("32", "u32"), ("64", "u32")):
    row(f"v_lshlrev_b{kind}", f"u{kind} <- {places} u{kind}", lambda a, b: b << count(b, a))
    row(f"v_lshrrev_b{kind}", f"u{kind} <- {places} u{kind}", lambda a, b: b >> count(b, a))
    row(f"v_ashrrev_i{kind}", f"i{kind} <- {places} i{kind}", lambda a, b: b >> count(b, a))
row("v_lshl_or_b32", "u32 <- u32 u32 u32", lambda a, b, c: a << (b & 31) | c)
row("v_alignbit_b32", "u32 <- u32 u32 u32", lambda a, b, c: (n.wide(a) << 32 | b) >> (c & 31))
row("v_alignbyte_b32", "u32 <- u32 u32 u32", lambda a, b, c: (n.wide(a) << 32 | b) >> 8 * (c & 3))
row("v_bfe_T", "T <- T u32 u32", lambda a, b, c: n.extract(a, b & 31, c & 31), ("u32", "i32"))
row("v_bfi_b32", "u32 <- u32 u32 u32", lambda a, b, c: a & b | ~a & c)
row("v_bfm_b32", "u32 <- u32 u32", lambda a, b: (1 << (a & 31)) - 1 << (b & 31))
row("v_bfrev_b32", "u32 <- u32", n.reverse_bits)
row("v_perm_b32", "u32 <- u32 u32 u32", n.permute_bytes)
row("v_bcnt_u32_b32", "u32 <- u32 u32", lambda a, b: np.bitwise_count(a) + b)
row("v_mbcnt_lo_u32_b32", "u32 <- u32 u32 u32:lane", lambda a, b, lane: bits_below(a, b, 0, lane))
row("v_mbcnt_hi_u32_b32", "u32 <- u32 u32 u32:lane", lambda a, b, lane: bits_below(a, b, 32, lane))
row("v_clz_i32_u32", "i32 <- u32", n.leading_zeros)
row("v_ctz_i32_b32", "i32 <- u32", n.trailing_zeros)
row("v_cls_i32", "i32 <- i32", lambda a: n.leading_zeros((a ^ a >> 31).view(np.uint32)))
row("v_pack_b32_f16", "u32 <- f16 f16", n.pack)

# Integers and floats alike
row("v_add_T", "T <- T T", np.add, NUMBERS)
row("v_sub_T", "T <- T T", np.subtract, NUMBERS)
row("v_subrev_T", "T <- T T", lambda a, b: b - a, NUMBERS)
row("v_mul_T v_mul_lo_T", "T <- T T", np.multiply, NUMBERS)
row("v_mad_T", "T <- T T T", lambda a, b, c: a * b + c, NUMBERS)
row("v_min_T", "T <- T T", n.smaller, NUMBERS)
row("v_max_T", "T <- T T", n.larger, NUMBERS)
row("v_min3_T", "T <- T T T", twice(n.smaller, n.smaller), NUMBERS)
row("v_max3_T", "T <- T T T", twice(n.larger, n.larger), NUMBERS)
row("v_minmax_T", "T <- T T T", twice(n.smaller, n.larger), NUMBERS)
row("v_maxmin_T", "T <- T T T", twice(n.larger, n.smaller), NUMBERS)
row("v_med3_T", "T <- T T T", n.median, NUMBERS)

# Integers
row("v_add_co_u32", "u32 mask <- u32 u32", lambda a, b: (total := a + b, total < a))
row("v_sub_co_u32", "u32 mask <- u32 u32", lambda a, b: (a - b, a < b))
row("v_subrev_co_u32", "u32 mask <- u32 u32", lambda a, b: (b - a, b < a))
row("v_add_co_ci_u32", "u32 mask <- u32 u32 mask", lambda a, b, c: unsigned(n.wide(a) + b + c))
row("v_sub_co_ci_u32", "u32 mask <- u32 u32 mask", lambda a, b, c: unsigned(n.wide(a) - b - c))
row("v_subrev_co_ci_u32", "u32 mask <- u32 u32 mask", lambda a, b, c: unsigned(n.wide(b) - a - c))
row("v_add3_u32", "u32 <- u32 u32 u32", lambda a, b, c: a + b + c)
row("v_xad_u32", "u32 <- u32 u32 u32", lambda a, b, c: (a ^ b) + c)
row("v_lshl_add_u32", "u32 <- u32 u32 u32", lambda a, b, c: (a << (b & 31)) + c)
row("v_lshl_add_u64", "u64 <- u64 u32 u64", lambda a, b, c: (a << (b & 7)) + c)
row("v_add_lshl_u32", "u32 <- u32 u32 u32", lambda a, b, c: a + b << (c & 31))
row("v_mul_hi_T", "T <- T T", n.high_product, ("u32", "i32"))
for sign in "ui":
    row(f"v_mul_{sign}32_{sign}24", "T <- T T", lambda a, b: n.low_24(a) * n.low_24(b), [f"{sign}32"])
    row(f"v_mad_{sign}32_{sign}24", "T <- T T T", lambda a, b, c: n.low_24(a) * n.low_24(b) + c, [f"{sign}32"])
    row(f"v_mul_hi_T_{sign}24", "T <- T T", lambda a, b: n.high_product(n.low_24(a), n.low_24(b)), [f"{sign}32"])
    row(f"v_mad_{sign}32_T", f"{sign}32 <- T T {sign}32", lambda a, b, c: n.wide(a) * b + c, [f"{sign}16"])
    row(f"v_mad_{sign}64_T", f"{sign}64 mask <- T T {sign}64", mad_64, [f"{sign}32"])
for width in (8, 16, 32):
    row(
        f"v_sad_u{width}",
        "u32 <- u32 u32 u32",
        lambda a, b, c, k=width: (
            c + sum(abs(x - y) for x, y in zip(n.pieces(a, k, False), n.pieces(b, k, False), strict=True))
        ),
    )

# Floats. The listing has the constant of an "ak" or "mk" form in the place where it is used.
row("v_fma_T v_fmaak_T v_fmamk_T", "T <- T T T", n.fma, FLOATS)
row("v_fmac_T", "T <- T T T:0", n.fma, FLOATS)
row("v_madak_T v_madmk_T", "T <- T T T", lambda a, b, c: a * b + c, FLOATS)
row("v_mac_T", "T <- T T T:0", lambda a, b, c: a * b + c, FLOATS)
row("v_mul_dx9_zero_f32", "f32 <- f32 f32", lambda a, b: np.where((a == 0) | (b == 0), 0, a * b))
for name, choose in (("minimum", keeping_nan(n.smaller)), ("maximum", keeping_nan(n.larger))):
    row(f"v_{name}_T", "T <- T T", choose, FLOATS)
    row(f"v_{name}3_T", "T <- T T T", twice(choose, choose), FLOATS)
row("v_minimummaximum_T", "T <- T T T", twice(keeping_nan(n.smaller), keeping_nan(n.larger)), FLOATS)
row("v_maximumminimum_T", "T <- T T T", twice(keeping_nan(n.larger), keeping_nan(n.smaller)), FLOATS)
for name, rounding in (("floor", np.floor), ("ceil", np.ceil), ("trunc", np.trunc), ("rndne", np.rint)):
    row(f"v_{name}_T", "T <- T", rounding, FLOATS)
row("v_fract_T", "T <- T", n.fraction, FLOATS)
row("v_frexp_mant_T", "T <- T", lambda a: np.frexp(a)[0], FLOATS)
row("v_frexp_exp_i32_T", "i32 <- T", lambda a: np.where(np.isfinite(a), np.frexp(a)[1], 0), ("f32", "f64"))
row("v_frexp_exp_i16_f16", "i16 <- f16", lambda a: np.where(np.isfinite(a), np.frexp(a)[1], 0))
row("v_ldexp_T", "T <- T i32", np.ldexp, ("f32", "f64"))
row("v_ldexp_f16", "f16 <- f16 i16", np.ldexp)
row("v_rcp_T v_rcp_iflag_T", "T <- T", lambda a: 1 / a, FLOATS)
row("v_sqrt_T", "T <- T", np.sqrt, FLOATS)
row("v_rsq_T", "T <- T", exactly(lambda a: 1 / np.sqrt(a)), FLOATS)
row("v_exp_T", "T <- T", exactly(np.exp2), FLOATS)
row("v_log_T", "T <- T", exactly(np.log2), FLOATS)
row("v_sin_T", "T <- T", exactly(lambda turns: np.sin(2 * np.pi * np.fmod(turns, 1))), FLOATS)
row("v_cos_T", "T <- T", exactly(lambda turns: np.cos(2 * np.pi * np.fmod(turns, 1))), FLOATS)
row("v_trig_preop_f64", "f64 <- f64 u32", n.trig_preop)
row("v_div_scale_T", "T mask <- T T T", lambda a, b, c: (a, np.zeros((1, 1), bool)), FLOATS)
row("v_div_fmas_T", "T <- T T T", n.fma, FLOATS)
row("v_div_fixup_T", "T <- T T T", n.division_fixup, FLOATS)

# Conversions
for kind in NUMBERS:
    row(f"v_cvt_{kind}_T", f"{kind} <- T", lambda a: a, INTEGERS)
    row(f"v_cvt_T_{kind}", f"T <- {kind}", lambda a: a, FLOATS)
for kind in INTEGERS:
    row(f"v_cvt_{kind}_T", f"{kind} <- T", lambda a, dtype=TYPES[kind]: n.to_integer(a, dtype), FLOATS)
for byte in range(4):
    row(f"v_cvt_f32_ubyte{byte}", "f32 <- u32", lambda a, shift=8 * byte: (a >> shift).astype(np.uint8))
row("v_cvt_floor_i32_f32", "i32 <- f32", lambda a: n.to_integer(np.floor(a), "i4"))
row("v_cvt_nearest_i32_f32", "i32 <- f32", lambda a: n.to_integer(np.floor(n.wide(a) + 0.5), "i4"))
row("v_cvt_f32_bf16", "f32 <- bf16", lambda a: a)
row("v_cvt_pk_rtz_f16_f32", "u32 <- f32 f32", lambda a, b: n.pack(n.half_towards_zero(a), n.half_towards_zero(b)))
row("v_cvt_pk_f16_f32", "u32 <- f32 f32", lambda a, b: n.pack(a.astype("f2"), b.astype("f2")))
row("v_cvt_pk_bf16_f32", "u32 <- f32 f32", lambda *both: n.pack(*(x.astype(TYPES["bf16"]) for x in both)))
row("v_cvt_pk_u16_u32", "u32 <- u32 u32", lambda *both: n.pack(*(n.to_integer(x, "u2") for x in both)))
row("v_cvt_pk_i16_i32", "u32 <- i32 i32", lambda *both: n.pack(*(n.to_integer(x, "i2") for x in both)))

# Comparisons
for name, test in COMPARISONS.items():
    row(f"v_cmp_{name}_T", "mask <- T T", test, (*INTEGERS, "u64", "i64"))
for name, test in FLOAT_COMPARISONS.items():
    row(f"v_cmp_{name}_T", "mask <- T T", test, FLOATS)
row("v_cmp_class_T", "mask <- T u32", n.in_class, FLOATS)

# Dot products
for kind in ("f16", "bf16"):
    pair = f"{kind}x2"

    def dot(a: Array, b: Array, c: Array, kind: str = kind) -> Array:
        dtype = TYPES[kind]
        return n.float_dot(a, b, dtype) + n.wide(c)

    row(f"v_dot2_f32_{kind}", f"f32 <- {pair} {pair} f32", dot)
    row(f"v_dot2acc_f32_{kind}", f"f32 <- {pair} {pair} f32:0", dot)
    row(f"v_dot2_{kind}_{kind}", f"{kind} <- {pair} {pair} {kind}", dot)
for width in (4, 8, 16):
    name = f"v_dot{32 // width}"

    def signed_dot(a: Array, b: Array, c: Array, width: int = width) -> Array:
        return n.integer_dot(a, b, width, True, True) + c

    row(f"{name}_i32_i{width}", "i32 <- u32 u32 i32", signed_dot)
    row(f"{name}c_i32_i{width} {name}acc_i32_i{width}", "i32 <- u32 u32 i32:0", signed_dot)
    row(f"{name}_u32_u{width}", "u32 <- u32 u32 u32", lambda a, b, c, k=width: n.integer_dot(a, b, k, False, False) + c)
    row(
        f"{name}_i32_iu{width}",
        "i32 <- u32 u32 i32",
        lambda a, b, c, k=width, *, neg_lo: n.integer_dot(a, b, k, *neg_lo[:2]) + c,
    )
