"""C = A B^T in Triton. One program makes a ROWS x COLUMNS tile of C, and Triton picks the chip's matrix instruction.

A tile that hangs over an edge reads the last row again in place of masking it, so only the step along k is masked.
"""

# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators
import triton
import triton.language as tl


@triton.jit
def gemm_f16(a, b, c, m, n, k, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr):
    row = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    step = tl.arange(0, DEPTH)
    in_a = tl.minimum(row, m - 1) * k + step[None, :]
    in_b = tl.minimum(column, n - 1) * k + step[:, None]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, k, DEPTH):
        is_inside = step < k - start
        of_a = tl.load(a + start + in_a, is_inside[None, :], 0.0)
        of_b = tl.load(b + start + in_b, is_inside[:, None], 0.0)
        total = tl.dot(of_a, of_b, total)
    tl.store(c + row * n + column, total, (row < m) & (column < n))
