# yaml-language-server: $schema=../hipkiln/spec/schemas/manifest.json
version: 1

kernels:
  rmsnorm:
    args:
      x: f32[rows, cols]
      weight: f32[cols]
      y: out f32[rows, cols]
      rows: i32
      cols: i32
      eps: f32 = 1e-5
    reference: reference.py:rmsnorm
    cases:
      - {rows: 1, cols: 1}
      - {rows: 3, cols: 257}
      - {rows: 5, cols: 4096, eps: 1e-6}
    bench:
      - {rows: 8192, cols: 8192}
    cost:
      bytes: 4 * cols * (2 * rows + 1)
      flops: 4 * rows * cols
    defines: {BLOCK: 256, LANES: "{wave_size}"}
    grid: rows
    block: BLOCK

  # y = A x, with A in 4-bit groups: see hfq4.h.
  gemv_hfq4g256:
    args:
      a: u8[m, k // 256 * 136]
      x: f32[k]
      y: out f32[m]
      m: i32
      k: i32
    assume: k % 256 == 0 and aligned(a, 4)
    inputs: reference.py:hfq4g256_weights
    reference: reference.py:gemv_hfq4g256
    cases:
      - {m: 1, k: 256}
      - {m: 7, k: 768}
      - {m: 66, k: 4096}
    bench:
      - {m: 4096, k: 4096}
      - {m: 14336, k: 4096}
    cost:
      bytes: m * (k // 256) * 136 + 4 * (m + k)
      flops: 2 * m * k
    variants:
      - name: wave64
        source: gemv_hfq4g256_wave64.hip
        requires: is_wave64_native
        grid: cdiv(m, 2)
        block: 64
      - name: base
        grid: m
        block: 32

  # C = A B^T. Both operands have k along their rows, as a linear layer's input and weight do.
  gemm_f16:
    args:
      a: f16[m, k]
      b: f16[n, k]
      c: out f32[m, n]
      m: i32
      n: i32
      k: i32
    reference: reference.py:gemm_f16
    cases:
      - {m: 1, n: 1, k: 1}
      - {m: 16, n: 16, k: 16}
      - {m: 37, n: 53, k: 80}
      - {m: 19, n: 31, k: 45}
    bench:
      - {m: 1024, n: 1024, k: 1024}
    cost:
      bytes: 2 * k * (m + n) + 4 * m * n
      flops: 2 * m * n * k
    grid: cdiv(n, 16), cdiv(m, 16)
    variants:
      - name: wmma_gfx12
        source: gemm_f16_wmma_gfx12.hip
        requires: has_wmma_w32_gfx12
        when: &whole_fragments k % 16 == 0 and aligned(a, 16) and aligned(b, 16)
        block: 32
      - name: wmma_gfx11
        source: gemm_f16_wmma_gfx11.hip
        requires: has_wmma_w32
        when: *whole_fragments
        block: 32
      - name: mfma
        source: gemm_f16_mfma.hip
        requires: has_mfma
        when: *whole_fragments
        block: 64
      - name: base
        block: 16, 16
