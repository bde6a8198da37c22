"""The scalar unit's arithmetic."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hipkiln.emulator.isa import numeric as n
from hipkiln.emulator.isa.rows import COMPARISONS, FLOAT_COMPARISONS, row
from hipkiln.emulator.waves import Array

BITS = ("b32", "b64")
HALF_AND_SINGLE = ("f16", "f32")
LOGIC: dict[str, Callable[..., Any]] = {
    "and": lambda a, b: a & b,
    "or": lambda a, b: a | b,
    "xor": lambda a, b: a ^ b,
    "nand": lambda a, b: ~(a & b),
    "nor": lambda a, b: ~(a | b),
    "xnor": lambda a, b: ~(a ^ b),
    "and_not0": lambda a, b: ~a & b,
    "and_not1": lambda a, b: a & ~b,
    "or_not0": lambda a, b: ~a | b,
    "or_not1": lambda a, b: a | ~b,
}


def nonzero(function: Callable[..., Any]) -> Callable[..., Any]:
    """The result, and SCC set if it is not zero."""
    return lambda *sources: (result := function(*sources), result != 0)


def unsigned(total: Array) -> tuple[Array, Array]:
    """The result, and the carry or the borrow."""
    return total, total >> 32 != 0


def signed(total: Array) -> tuple[Array, Array]:
    """The result, and whether it overflowed."""
    return total, total != total.astype(np.int32)


def count(x: Array, places: Array) -> Array:
    """A shift's count, as the hardware cuts it to the operand's width."""
    return (places & 8 * x.itemsize - 1).astype(x.dtype)


def bit(x: Array, place: Array) -> Array:
    return np.ones_like(x) << count(x, place)


row("s_mov_T", "T <- T", lambda a: a, BITS)
row("s_movk_i32", "i32 <- i16", lambda a: a)
row("s_cmov_T", "T <- T T:0 bool:scc", lambda a, old, scc: np.where(scc, a, old), BITS)
row("s_cmovk_i32", "i32 <- i16 i32:0 bool:scc", lambda a, old, scc: np.where(scc, a, old))
row("s_cselect_T", "T <- T T bool:scc", lambda a, b, scc: np.where(scc, a, b), BITS)
row("s_sext_i32_i8", "i32 <- i32", lambda a: a.astype(np.int8))
row("s_sext_i32_i16", "i32 <- i32", lambda a: a.astype(np.int16))

row("s_add_u32", "u32 bool:scc <- u32 u32", lambda a, b: unsigned(n.wide(a) + b))
row("s_sub_u32", "u32 bool:scc <- u32 u32", lambda a, b: unsigned(n.wide(a) - b))
row("s_addc_u32", "u32 bool:scc <- u32 u32 bool:scc", lambda a, b, c: unsigned(n.wide(a) + b + c))
row("s_subb_u32", "u32 bool:scc <- u32 u32 bool:scc", lambda a, b, c: unsigned(n.wide(a) - b - c))
row("s_add_i32", "i32 bool:scc <- i32 i32", lambda a, b: signed(n.wide(a) + b))
row("s_sub_i32", "i32 bool:scc <- i32 i32", lambda a, b: signed(n.wide(a) - b))
row("s_addk_i32", "i32 bool:scc <- i16 i32:0", lambda a, b: signed(n.wide(a) + b))
row("s_add_u64", "u64 <- u64 u64", np.add)
row("s_sub_u64", "u64 <- u64 u64", np.subtract)
row("s_mul_T", "T <- T T", np.multiply, ("i32", "u64"))
row("s_mulk_i32", "i32 <- i16 i32:0", np.multiply)
row("s_mul_hi_T", "T <- T T", n.high_product, ("i32", "u32"))
row("s_min_T", "T bool:scc <- T T", lambda a, b: (np.minimum(a, b), a < b), ("i32", "u32"))
row("s_max_T", "T bool:scc <- T T", lambda a, b: (np.maximum(a, b), a >= b), ("i32", "u32"))
row("s_abs_i32", "i32 bool:scc <- i32", nonzero(np.abs))
row("s_absdiff_i32", "i32 bool:scc <- i32 i32", nonzero(lambda a, b: np.abs(a - b)))
for places in range(1, 5):
    row(f"s_lshl{places}_add_u32", "u32 bool:scc <- u32 u32", lambda a, b, k=places: unsigned((n.wide(a) << k) + b))

for name, logic in LOGIC.items():
    row(f"s_{name}_T", "T bool:scc <- T T", nonzero(logic), BITS)
    signature = "T T:exec bool:scc <- T T:exec"
    row(f"s_{name}_saveexec_T", signature, lambda a, old, f=logic: (old.copy(), *nonzero(f)(a, old)), BITS)
    row(f"s_{name}_wrexec_T", signature, lambda a, old, f=logic: (f(a, old), *nonzero(f)(a, old)), BITS)
row("s_not_T", "T bool:scc <- T", nonzero(np.invert), BITS)
row("s_lshl_T", "T bool:scc <- T u32", nonzero(lambda a, b: a << count(a, b)), BITS)
row("s_lshr_T", "T bool:scc <- T u32", nonzero(lambda a, b: a >> count(a, b)), BITS)
row("s_ashr_T", "T bool:scc <- T u32", nonzero(lambda a, b: a >> count(a, b)), ("i32", "i64"))
row(
    "s_bfe_T",
    "T bool:scc <- T u32",
    nonzero(lambda a, b: n.extract(a, count(a, b), b >> 16 & 127)),
    ("i32", "u32", "i64", "u64"),
)
row("s_bfm_b32", "u32 <- u32 u32", lambda a, b: (1 << (a & 31)) - 1 << (b & 31))
row("s_bfm_b64", "u64 <- u32 u32", lambda a, b: (1 << n.wide(a & 63)) - 1 << (b & 63))
row("s_brev_T", "T <- T", n.reverse_bits, BITS)
row("s_bitset0_T", "T <- u32 T:0", lambda a, old: old & ~bit(old, a), BITS)
row("s_bitset1_T", "T <- u32 T:0", lambda a, old: old | bit(old, a), BITS)
row("s_bcnt0_i32_T", "i32 bool:scc <- T", nonzero(lambda a: np.bitwise_count(~a)), BITS)
row("s_bcnt1_i32_T", "i32 bool:scc <- T", nonzero(np.bitwise_count), BITS)
row("s_ctz_i32_T", "i32 <- T", n.trailing_zeros, BITS)
row("s_clz_i32_T", "i32 <- T", n.leading_zeros, ("u32", "u64"))
row("s_cls_i32", "i32 <- i32", lambda a: n.leading_zeros((a ^ a >> 31).view(np.uint32)))
row("s_pack_ll_b32_b16", "u32 <- u32 u32", lambda a, b: a & 0xFFFF | b << 16)
row("s_pack_lh_b32_b16", "u32 <- u32 u32", lambda a, b: a & 0xFFFF | b & 0xFFFF0000)
row("s_pack_hl_b32_b16", "u32 <- u32 u32", lambda a, b: a >> 16 | b << 16)
row("s_pack_hh_b32_b16", "u32 <- u32 u32", lambda a, b: a >> 16 | b & 0xFFFF0000)

for name, test in COMPARISONS.items():
    name = "lg" if name == "ne" else name
    row(f"s_cmp_{name}_T", "bool:scc <- T T", test, ("i32", "u32", "u64"))
    row(f"s_cmpk_{name}_i32", "bool:scc <- i32 i16", test)
    row(f"s_cmpk_{name}_u32", "bool:scc <- u32 u16", test)
row("s_bitcmp0_T", "bool:scc <- T u32", lambda a, b: a & bit(a, b) == 0, BITS)
row("s_bitcmp1_T", "bool:scc <- T u32", lambda a, b: a & bit(a, b) != 0, BITS)

# Floating point, from gfx1150 on. Its other instructions are the vector unit's, by the same name.
for name, test in FLOAT_COMPARISONS.items():
    row(f"s_cmp_{name}_T", "bool:scc <- T T", test, HALF_AND_SINGLE)
row("s_cvt_hi_f32_f16", "f32 <- u32", lambda a: (a >> 16).astype(np.uint16).view(np.float16))
