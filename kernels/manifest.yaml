# yaml-language-server: $schema=../hipkiln/spec/schemas/manifest.json
version: 1

# What the matrix-vector products share. src/gemv_vector.h and src/gemv_cores.h say what each macro means.
x-gemv: &gemv
  defines: &gemv_defines
    {ROWS: 16, AT_ONCE: 8, DEPTH: 2, BLOCK: 512, WAVES_PER_EU: 2, DOT4: "{has_dot4_i8}", SUDOT4: "{has_sudot4}"}
  grid: cu_count * max(1, WAVES_PER_EU * simds * wave_size // BLOCK)
  block: min(BLOCK, cdiv(k, 512 * DEPTH) * 64), max(1, BLOCK // (cdiv(k, 512 * DEPTH) * 64))
  lds: 32 * DEPTH * min(BLOCK, cdiv(k, 512 * DEPTH) * 64) + 256

x-gemv-variants:
  - &gemv_cores
    name: cores
    requires: has_mma
    when: k % (16 * LANES) == 0 and k <= LONGEST and aligned(a, 16)
    defines: {CORES: 1, LANES: 32, LONGEST: 8192, BLOCK: 512, WAVES_PER_EU: 4, STAGES: 2}
    grid: cu_count * max(1, 8192 // k)
    block: k // 16
    lds: STAGES * 17 * k // 4
  - &gemv_cores_long
    <<: *gemv_cores
    name: cores_long
    defines: {CORES: 1, LANES: 32, LONGEST: 16384, BLOCK: 1024, WAVES_PER_EU: 8, STAGES: 1}
  # No AMD card has timed it, so it comes after `base`: it is built and checked, and routed where it wins a tuning.
  - &gemv_mfma
    <<: *gemv_cores
    name: mfma
    tune: true
    requires: is_cdna3 or is_cdna4
    defines: {CORES: 1, LANES: 64, LONGEST: 14336, BLOCK: 1024, WAVES_PER_EU: 4, STAGES: 1}
  # NVIDIA waits for all loads at once, so many waves hide their latency where a ring does not.
  - &gemv_wide {name: wide, requires: is_nvidia, defines: {DOT4: 1, ROWS: 8, BLOCK: 1024, WAVES_PER_EU: 8}}
  - &gemv_base {name: base, tune: true}
  - &gemv_mma
    name: mma
    requires: has_mma and 128 * WAVES_PER_EU % BLOCK == 0
    defines: {MMA: 1, ROWS: 4, AT_ONCE: 4}
    params: {BLOCK: [256, 128, 512], WAVES_PER_EU: [6, 8]}
    tolerance: {rtol: 1e-4}  # tensor cores cut off the low bits of a sum

x-one-matrix: &one_matrix
  <<: *gemv
  assume: k % 256 == 0 and k <= 16777216 and aligned(a, 8) and aligned(x, 16)
  inputs: reference.py:hfq4g256_weights
  reference: reference.py:gemv_hfq4g256
  cases:
    - {m: 1, k: 256}
    - {m: 7, k: 768}
    - {m: 67, k: 4352}
    - {m: 11, k: 16640}
    - {m: 4203, k: 256}
    - {m: 75, k: 7168}

# A small batch makes too few blocks, so k is cut into as many slices as give each compute unit BLOCKS blocks.
x-gemm-split: &gemm_split
  scratch:
    slices: f32[max(1, min(k // 256, BLOCKS * cu_count // (cdiv(m, ROWS) * cdiv(batch, BATCH)))), batch, m]
  steps:
    - grid:
        - cdiv(m, ROWS)
        - cdiv(batch, BATCH)
        - &slices max(1, min(k // 256, BLOCKS * cu_count // (cdiv(m, ROWS) * cdiv(batch, BATCH))))
      pass: [a, x, slices, m, k, batch]
    - source: add_slices.hip
      symbol: add_slices
      grid: cdiv(batch * m, 256)
      block: 256
      lds: 0
      pass: [slices, y, *slices, batch * m]

# The best unit of src/fragments.h that the chip has.
x-unit: &unit
  LANES: "{wave_size}"
  MMA: "{has_mma}"
  WMMA_GFX12: "{has_wmma_w32_gfx12}"
  WMMA_GFX11: "{has_wmma_w32}"
  MFMA_K32: "{has_mfma_k32}"
  MFMA: "{has_mfma}"
  DOT2: "{has_dot2_f32_f16}"

x-gemm-tiled: &gemm_tiled
  source: gemm_f16_tiled.hip
  when: k % 8 == 0 and k <= 8388608 and aligned(a, 16) and aligned(b, 16)
  defines: &tiled_defines {<<: *unit, ROWS: 128, COLUMNS: 128, DEPTH: 32, STAGES: 2, WAVES_DOWN: 2, WAVES_ACROSS: 2}
  grid: cdiv(m, ROWS) * cdiv(n, COLUMNS)
  block: WAVES_DOWN * WAVES_ACROSS * LANES
  lds: 2 * STAGES * DEPTH * (ROWS + COLUMNS)

x-merge-pieces: &merge_pieces
  source: merge_pieces.hip
  symbol: merge
  grid: kv_heads * group, cdiv(dim, 16)
  block: 128

# The cache is split into as many pieces as give each compute unit BLOCKS blocks.
x-attention: &attention
  defines: &attention_defines {<<: *unit, WAVES: 8, TOKENS: 64, BLOCKS: 2}
  bench:
    - {kv_heads: 8, group: 4, length: 8192, dim: 128}
  scratch:
    partial: f32[kv_heads * group, min(cdiv(length, TOKENS), max(1, cu_count * BLOCKS // kv_heads)), dim]
    stats: f32[kv_heads * group, min(cdiv(length, TOKENS), max(1, cu_count * BLOCKS // kv_heads)), 2]
  steps:
    - source: attention_tiled.hip
      symbol: attend
      grid:
        - kv_heads
        - &pieces min(cdiv(length, TOKENS), max(1, cu_count * BLOCKS // kv_heads))
        - cdiv(group, 8)
      block: WAVES * LANES
      pass: [query, keys, values, partial, stats, group, length, dim]
    - <<: *merge_pieces
      pass: [partial, stats, y, *pieces, dim]
  variants:
    - {name: dim64, when: dim <= 64, defines: {DIM: 64}}
    - {name: dim128, when: dim <= 128, defines: {DIM: 128}}
    - {name: dim256, defines: {DIM: 256, TOKENS: 32}}

x-rope-append: &rope_append
  source: rope_append.hip
  symbol: rope_append
  bench:
    - {kv_heads: 8, group: 4, dim: 128, position: 1023, theta: 500000}
  grid: kv_heads, group + 2
  block: cdiv(dim, 128) * 64

x-rows: &rows
  cases:
    - {rows: 1, cols: 1}
    - {rows: 3, cols: 257}
    - {rows: 5, cols: 4096}
    - {rows: 1, cols: 8209}
    - {rows: 1, cols: 32812}
    - {rows: 2, cols: 16}
    - {rows: 2, cols: 65}
    - {rows: 2, cols: 171}
    - {rows: 2, cols: 256}
    - {rows: 2, cols: 407}
    - {rows: 2, cols: 512}
    - {rows: 2, cols: 724}
    - {rows: 2, cols: 1024}
    - {rows: 2, cols: 65536}
  bench:
    - {rows: 8192, cols: 8192}
  defines: {HELD: 8}
  flags: -fno-hip-fp32-correctly-rounded-divide-sqrt
  grid: rows
  block: min(1024, max(64, next_pow2(cdiv(cols, 4 * HELD))))

kernels:
  # C = A B for each matrix of a folder: see docs/reference/kernel-library.md.
  pyfr:
    declare: matrices.py:declare
    options: {matrix: operators/beta0}

  # C += A B
  pyfr_p3_tet_m3:
    declare: matrices.py:declare
    options: {matrix: operators/p3_tet_m3.mtx, beta: 1}

  pyfr_p2_hex_m0_f32:
    declare: matrices.py:declare
    options: {matrix: operators/beta0/p2_hex_m0.mtx, dtype: f32}

  rmsnorm:
    <<: *rows
    args:
      x: f32[rows, cols]
      weight: f32[cols]
      y: out f32[rows, cols]
      rows: i32
      cols: i32
      eps: f32 = 1e-5
    reference: reference.py:rmsnorm
    cost:
      bytes: 4 * cols * (2 * rows + 1)
      flops: 4 * rows * cols

  softmax:
    <<: *rows
    args:
      x: f32[rows, cols]
      y: out f32[rows, cols]
      rows: i32
      cols: i32
    reference: reference.py:softmax
    cost:
      bytes: 8 * rows * cols
      flops: 5 * rows * cols

  rope:
    args:
      x: inout f32[tokens, heads, dim]
      tokens: i32
      heads: i32
      dim: i32
      start: i32 = 0
      theta: f32 = 10000
    assume: dim % 2 == 0
    reference: reference.py:rope
    cases:
      - {tokens: 1, heads: 1, dim: 2, start: 1}
      - {tokens: 3, heads: 7, dim: 134}
      - {tokens: 2, heads: 4, dim: 128, start: 1000003, theta: 500000}
    bench:
      - {tokens: 8192, heads: 32, dim: 128}
    cost:
      bytes: 8 * tokens * heads * dim
      flops: 3 * tokens * heads * dim
    grid: tokens, cdiv(dim, 128)
    block: 64, 4

  # Turns one token's query and key, and writes its key and value to their rows of a cache.
  rope_append_f16:
    <<: *rope_append
    args:
      query: inout f32[kv_heads, group, dim]
      key: f32[kv_heads, dim]
      value: f32[kv_heads, dim]
      key_row: out f16[kv_heads, dim]
      value_row: out f16[kv_heads, dim]
      kv_heads: i32
      group: i32
      dim: i32
      position: i32
      theta: f32 = 10000
    assume: dim % 2 == 0 and dim <= 256
    reference: reference.py:rope_append
    tolerance: {query: {rtol: 5e-5}}
    cases:
      - {kv_heads: 1, group: 1, dim: 2, position: 1}
      - {kv_heads: 2, group: 3, dim: 134, position: 1000003, theta: 500000}

  rope_append_q8:
    <<: *rope_append
    args:
      query: inout f32[kv_heads, group, dim]
      key: f32[kv_heads, dim]
      value: f32[kv_heads, dim]
      key_row: out u8[kv_heads, dim // 32 * 34]
      value_row: out u8[kv_heads, dim // 32 * 34]
      kv_heads: i32
      group: i32
      dim: i32
      position: i32
      theta: f32 = 10000
    assume: dim % 64 == 0 and dim <= 256 and aligned(key_row, 2) and aligned(value_row, 2)
    reference: reference.py:rope_append_q8
    compare: reference.py:compare_q8_rows
    cases:
      - {kv_heads: 1, group: 1, dim: 64, position: 1}
      - {kv_heads: 2, group: 3, dim: 256, position: 1000003, theta: 500000}
    defines: {Q8: 1}

  # One token. `group` query heads share each key head.
  attention:
    args:
      query: f32[kv_heads, group, dim]
      keys: f32[length, kv_heads, dim]
      values: f32[length, kv_heads, dim]
      y: out f32[kv_heads, group, dim]
      kv_heads: i32
      group: i32
      length: i32
      dim: i32
    assume: dim % 4 == 0 and dim <= 256 and aligned(query, 16) and aligned(keys, 16) and aligned(values, 16)
    reference: reference.py:attention
    cases:
      - {kv_heads: 1, group: 1, length: 1, dim: 4}
      - {kv_heads: 2, group: 4, length: 67, dim: 128}
      - {kv_heads: 3, group: 7, length: 131, dim: 52}
      - {kv_heads: 1, group: 2, length: 5, dim: 256}
      - {kv_heads: 1, group: 1, length: 70, dim: 256}
      - {kv_heads: 1, group: 1, length: 4096, dim: 4}
      - {kv_heads: 1, group: 1, length: 4200, dim: 4}
    bench:
      - {kv_heads: 8, group: 4, length: 8192, dim: 128}
    cost:
      bytes: 8 * kv_heads * dim * (length + group)
      flops: 4 * kv_heads * group * length * dim
    defines: {CHUNK: 64, HEADS: 4}
    scratch:
      partial: f32[kv_heads * group, cdiv(length, CHUNK), dim]
      stats: f32[kv_heads * group, cdiv(length, CHUNK), 2]
    steps:
      - symbol: attend
        grid: cdiv(length, CHUNK), kv_heads, cdiv(group, HEADS)
        block: 128
        pass: [query, keys, values, partial, stats, kv_heads, group, length, dim]
      - <<: *merge_pieces
        pass: [partial, stats, y, "cdiv(length, CHUNK)", dim]
    variants:
      - {name: dim128, when: dim <= 128, defines: {PACKS: 1}}
      - {name: base, defines: {PACKS: 2}}

  attention_f16:
    <<: *attention
    args:
      query: f32[kv_heads, group, dim]
      keys: f16[length, kv_heads, dim]
      values: f16[length, kv_heads, dim]
      y: out f32[kv_heads, group, dim]
      kv_heads: i32
      group: i32
      length: i32
      dim: i32
    assume: dim % 8 == 0 and dim <= 256 and aligned(query, 16) and aligned(keys, 16) and aligned(values, 16)
    reference: reference.py:attention
    cases:
      - {kv_heads: 1, group: 1, length: 1, dim: 8}
      - {kv_heads: 2, group: 4, length: 67, dim: 128}
      - {kv_heads: 7, group: 9, length: 131, dim: 56}
      - {kv_heads: 1, group: 2, length: 37, dim: 256}
    cost:
      bytes: 4 * kv_heads * dim * (length + 2 * group)
      flops: 4 * kv_heads * group * length * dim

  attention_q8:
    <<: *attention
    args:
      query: f32[kv_heads, group, dim]
      keys: u8[length, kv_heads, dim // 32 * 34]
      values: u8[length, kv_heads, dim // 32 * 34]
      y: out f32[kv_heads, group, dim]
      kv_heads: i32
      group: i32
      length: i32
      dim: i32
    assume: >-
      (dim == 64 or dim == 128 or dim == 256) and aligned(query, 16) and aligned(keys, 8) and aligned(values, 8)
    inputs: reference.py:q8_cache
    reference: reference.py:attention_q8
    tolerance: {rtol: 6e-3}  # it rounds the cache's values to f16 too, and multiplies in f16
    cases:
      - {kv_heads: 1, group: 1, length: 1, dim: 64}
      - {kv_heads: 2, group: 4, length: 67, dim: 128}
      - {kv_heads: 7, group: 9, length: 131, dim: 64}
      - {kv_heads: 7, group: 1, length: 131, dim: 128}
      - {kv_heads: 7, group: 1, length: 70, dim: 256}
      - {kv_heads: 2, group: 1, length: 1, dim: 256}
      - {kv_heads: 1, group: 2, length: 37, dim: 256}
    cost:
      bytes: kv_heads * (dim // 32 * 68 * length + 8 * dim * group)
      flops: 4 * kv_heads * group * length * dim
    defines: {<<: *attention_defines, Q8: 1, BLOCKS: 3}
    variants:
      - {name: dim64, when: dim == 64, defines: {DIM: 64}}
      - {name: dim128, when: dim == 128, defines: {DIM: 128}}
      - {name: dim256, when: dim == 256, defines: {DIM: 256, TOKENS: 32}}

  # y = A x, with A in 4-bit groups: see src/hfq4.h. Each variant shows one lever.
  gemv_hfq4g256:
    <<: *one_matrix
    args:
      a: u8[m, k // 256 * 136]
      x: f32[k]
      y: out f32[m]
      m: i32
      k: i32
    bench:
      - {m: 4096, k: 4096}
      - {m: 14336, k: 4096}
      - {m: 4096, k: 14336}
      - {m: 28672, k: 8192}
    cost:
      bytes: m * (k // 256) * 136 + 4 * (m + k)
      flops: 2 * m * k
    variants:
      - *gemv_cores
      - *gemv_cores_long
      - *gemv_wide
      - {name: wave64, requires: is_amd, wave: 64, prefer: is_wave64_native}
      - *gemv_base
      - *gemv_mfma
      - *gemv_mma
      - <<: *gemv_mma
        name: mma_ring
        defines: {MMA: 1}
        params: {ROWS: [16, 32], BLOCK: [128, 256]}
      - {name: rows16, defines: {AT_ONCE: 16}, tune: true}
      - {name: deep, requires: is_amd, defines: {DEPTH: 4, BLOCK: 256, ROWS: 8, AT_ONCE: 4}, tune: true}
      - {name: many_waves, requires: vgprs >= 512, defines: {ROWS: 4, AT_ONCE: 4, WAVES_PER_EU: 6}, tune: true}
      # The cache holds the batch after the next, so the ring of registers may be half as large.
      - {name: prefetch, requires: has_prefetch, defines: {PREFETCH: 1, ROWS: 8, AT_ONCE: 4}, tune: true}
      - {name: cu_mode, requires: is_amd and wave_size == 32, flags: -mcumode, tune: true}

  # y += A x
  gemv_hfq4g256_residual:
    <<: *one_matrix
    args:
      a: u8[m, k // 256 * 136]
      x: f32[k]
      y: inout f32[m]
      m: i32
      k: i32
    bench:
      - {m: 4096, k: 14336}
    cost:
      bytes: m * (k // 256) * 136 + 4 * (2 * m + k)
      flops: 2 * m * k
    source: gemv_hfq4g256.hip
    symbol: gemv_hfq4g256
    defines: {<<: *gemv_defines, RESIDUAL: 1}
    variants: [*gemv_cores, *gemv_cores_long, *gemv_wide, *gemv_base, *gemv_mfma, *gemv_mma]

  qkv_hfq4g256: &qkv
    <<: *gemv
    args:
      wq: u8[m_q, k // 256 * 136]
      wk: u8[m_kv, k // 256 * 136]
      wv: u8[m_kv, k // 256 * 136]
      x: f32[k]
      query: out f32[m_q]
      key: out f32[m_kv]
      value: out f32[m_kv]
      m_q: i32
      m_kv: i32
      k: i32
    assume: k % 256 == 0 and k <= 16777216 and aligned(wq, 8) and aligned(wk, 8) and aligned(wv, 8) and aligned(x, 16)
    inputs: reference.py:qkv_weights
    reference: reference.py:qkv_hfq4g256
    cases:
      - {m_q: 1, m_kv: 1, k: 256}
      - {m_q: 37, m_kv: 11, k: 2816}
      - {m_q: 640, m_kv: 32, k: 512}
      - {m_q: 8, m_kv: 1, k: 16640}
      - {m_q: 27, m_kv: 17, k: 7168}
    bench:
      - {m_q: 4096, m_kv: 1024, k: 4096}
    cost:
      bytes: (m_q + 2 * m_kv) * (k // 256 * 136 + 4) + 4 * k
      flops: 2 * (m_q + 2 * m_kv) * k
    variants:
      - &qkv_cores
        <<: *gemv_cores
        when: &qkv_when >-
          k % (16 * LANES) == 0 and k <= LONGEST and aligned(wq, 16) and aligned(wk, 16) and aligned(wv, 16)
      - &qkv_cores_long {<<: *gemv_cores_long, when: *qkv_when}
      - *gemv_wide
      - *gemv_base
      - &qkv_mfma {<<: *gemv_mfma, when: *qkv_when}
      - *gemv_mma

  # y = silu(gate x) * (up x)
  gate_up_hfq4g256: &gate_up
    <<: *gemv
    args:
      gate: u8[m, k // 256 * 136]
      up: u8[m, k // 256 * 136]
      x: f32[k]
      y: out f32[m]
      m: i32
      k: i32
    assume: k % 256 == 0 and k <= 16777216 and aligned(gate, 8) and aligned(up, 8) and aligned(x, 16)
    inputs: reference.py:gate_up_weights
    reference: reference.py:gate_up_hfq4g256
    cases:
      - {m: 1, k: 256}
      - {m: 37, k: 2816}
      - {m: 5, k: 16640}
      - {m: 403, k: 256}
      - {m: 35, k: 7168}
    bench:
      - {m: 14336, k: 4096}
    cost:
      bytes: 2 * m * (k // 256) * 136 + 4 * (m + k)
      flops: 4 * m * k
    variants:
      - &gate_up_cores
        <<: *gemv_cores
        when: &gate_up_when k % (16 * LANES) == 0 and k <= LONGEST and aligned(gate, 16) and aligned(up, 16)
      - &gate_up_cores_long {<<: *gemv_cores_long, when: *gate_up_when}
      - *gemv_wide
      - *gemv_base
      - &gate_up_mfma {<<: *gemv_mfma, when: *gate_up_when}
      - *gemv_mma

  # Those two, of rmsnorm(x).
  rmsnorm_qkv_hfq4g256:
    <<: *qkv
    args:
      wq: u8[m_q, k // 256 * 136]
      wk: u8[m_kv, k // 256 * 136]
      wv: u8[m_kv, k // 256 * 136]
      x: f32[k]
      weight: f32[k]
      query: out f32[m_q]
      key: out f32[m_kv]
      value: out f32[m_kv]
      m_q: i32
      m_kv: i32
      k: i32
      eps: f32 = 1e-5
    assume: >-
      k % 256 == 0 and k <= 16777216 and aligned(wq, 8) and aligned(wk, 8) and aligned(wv, 8) and
      aligned(x, 16) and aligned(weight, 16)
    reference: reference.py:rmsnorm_qkv_hfq4g256
    source: qkv_hfq4g256.hip
    symbol: qkv_hfq4g256
    defines: {<<: *gemv_defines, NORM: 1}
    pass: [wq, wk, wv, x, query, key, value, m_q, m_kv, k, weight, eps]
    variants: [*qkv_cores, *qkv_cores_long, *gemv_wide, *gemv_base, *qkv_mfma]

  rmsnorm_gate_up_hfq4g256:
    <<: *gate_up
    args:
      gate: u8[m, k // 256 * 136]
      up: u8[m, k // 256 * 136]
      x: f32[k]
      weight: f32[k]
      y: out f32[m]
      m: i32
      k: i32
      eps: f32 = 1e-5
    assume: >-
      k % 256 == 0 and k <= 16777216 and aligned(gate, 8) and aligned(up, 8) and aligned(x, 16) and aligned(weight, 16)
    reference: reference.py:rmsnorm_gate_up_hfq4g256
    source: gate_up_hfq4g256.hip
    symbol: gate_up_hfq4g256
    defines: {<<: *gemv_defines, NORM: 1}
    pass: [gate, up, x, y, m, k, weight, eps]
    variants: [*gate_up_cores, *gate_up_cores_long, *gemv_wide, *gemv_base, *gate_up_mfma]

  # Y = X A^T, for a batch of activations in f16.
  gemm_hfq4g256:
    args:
      a: u8[m, k // 256 * 136]
      x: f16[batch, k]
      y: out f32[batch, m]
      m: i32
      k: i32
      batch: i32
    assume: k % 256 == 0 and k <= 16777216 and aligned(a, 8) and aligned(x, 16)
    inputs: reference.py:hfq4g256_weights
    reference: reference.py:gemm_hfq4g256
    cases:
      - {m: 1, k: 256, batch: 1}
      - {m: 37, k: 1280, batch: 5}
      - {m: 131, k: 768, batch: 131}
    bench:
      - {m: 4096, k: 4096, batch: 16}
      - {m: 4096, k: 4096, batch: 64}
      - {m: 4096, k: 4096, batch: 512}
    cost:
      bytes: m * (k // 256) * 136 + batch * (2 * k + 4 * m)
      flops: 2 * m * k * batch
    defines:
      {LANES: "{wave_size}", BATCH: 64, ROWS: 128, DEPTH: 64, STAGES: 2, WAVES_ACROSS: 4, WAVES_DEEP: 1, EARLY_STEPS: 1}
    grid: cdiv(m, ROWS), cdiv(batch, BATCH)
    block: WAVES_DEEP * WAVES_ACROSS * LANES
    lds: 2 * STAGES * BATCH * DEPTH + (288 if has_mma else 272) * ROWS
    tune: true  # so that a matrix of fewer archs may leave a variant unrouted
    variants:
      - <<: *gemm_split
        name: mma_split
        requires: has_mma
        prefer: batch <= 16
        defines: &mma_split {MMA: 1, DIRECT: 1, DEPTH: 256, STAGES: 3, WAVES_DEEP: 2, EARLY_STEPS: 0, BLOCKS: 2}
        params: {BATCH: [16, 64]}
      # So many rows fill the device with one slice, which needs no second launch.
      - &mma_whole
        name: mma_whole32
        requires: has_mma
        prefer: batch <= BATCH and m > 64 * cu_count
        defines: &whole_defines {MMA: 1, DIRECT: 1, BATCH: 32, DEPTH: 256, WAVES_ACROSS: 2, WAVES_DEEP: 4}
      - {<<: *mma_whole, name: mma_whole64, defines: {<<: *whole_defines, BATCH: 64}}
      - <<: *gemm_split
        name: mma_layers32
        requires: has_mma
        prefer: batch <= 32
        defines: {<<: *mma_split, BATCH: 32, STAGES: 2, BLOCKS: 1}
      - <<: *gemm_split
        name: mma_layers
        requires: has_mma
        prefer: batch <= 64 or m * batch <= 1048576
        defines: {MMA: 1, DIRECT: 1, ROWS: 64, DEPTH: 128, STAGES: 4, WAVES_ACROSS: 2, WAVES_DEEP: 2, BLOCKS: 2}
      - {name: mma, requires: has_mma, defines: {MMA: 1, DIRECT: 1, BATCH: 128, DEPTH: 128, WAVES_DEEP: 2}}
      - <<: *gemm_split
        name: mfma_split
        requires: has_mfma
        prefer: batch <= 32
        defines: {<<: *unit, BATCH: 16, ROWS: 64, DEPTH: 128, BLOCKS: 2}
      - {<<: *gemm_split, name: mfma_split64, requires: has_mfma, prefer: batch <= 128, defines: {<<: *unit, BLOCKS: 1}}
      - {name: mfma_k32, requires: has_mfma_k32, defines: {MFMA_K32: 1, WAVES_DEEP: 2}}
      - {name: mfma, requires: has_mfma, defines: {MFMA: 1, WAVES_DEEP: 2}}
      - name: wmma_gfx12
        requires: has_wmma_w32_gfx12
        defines: &wmma_defines {<<: *unit, ROWS: 64, WAVES_DEEP: 2, SMALL_BATCH: 32}
      - {name: wmma_gfx11, requires: has_wmma_w32, defines: *wmma_defines}
      - {name: dot2, requires: has_dot2_f32_f16, defines: {DOT2: 1, BATCH: 16, ROWS: 64, DEPTH: 128}}
      - {name: base, defines: {BATCH: 16, ROWS: 64, DEPTH: 128}}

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
      - {m: 131, n: 133, k: 264}
      - {m: 1031, n: 129, k: 8}
    bench:
      - {m: 1024, n: 1024, k: 1024}
      - {m: 4096, n: 4096, k: 4096}
    cost:
      bytes: 2 * k * (m + n) + 4 * m * n
      flops: 2 * m * n * k
    grid: cdiv(m, 16) * cdiv(n, 16)
    variants:
      - {<<: *gemm_tiled, name: mma, requires: has_mma, defines: {<<: *tiled_defines, DIRECT: 1, DEPTH: 64, STAGES: 3}}
      - <<: *gemm_tiled
        name: wmma_gfx12
        requires: has_wmma_w32_gfx12
        defines: &wmma_tiles {<<: *tiled_defines, WAVES_ACROSS: 4}
      - {<<: *gemm_tiled, name: wmma_gfx11, requires: has_wmma_w32, defines: *wmma_tiles}
      - {<<: *gemm_tiled, name: mfma, requires: has_mfma}
      # For matrices that have fewer of the large tiles than the device has compute units.
      - <<: *gemm_tiled
        name: small_tiles
        requires: has_mfma or has_wmma_w32 or has_wmma_w32_gfx12
        defines: {<<: *tiled_defines, ROWS: 64, COLUMNS: 64, DEPTH: 64}
        tune: true
      - <<: *gemm_tiled
        name: mma_small
        requires: has_mma
        defines: {<<: *tiled_defines, DIRECT: 1, ROWS: 64, DEPTH: 128, STAGES: 3}
        tune: true
      # AMD's pipeline, through registers, where it can be timed.
      - <<: *gemm_tiled
        name: mma_registers
        requires: has_mma
        defines: {<<: *tiled_defines, ROWS: 256, DEPTH: 64, WAVES_DOWN: 4}
        tune: true
      - name: base
        block: 16, 16
      # No AMD card has timed it, so it comes last: it is built and checked, and routed where it wins a tuning.
      - name: triton
        source: gemm_f16.py:gemm_f16
        requires: >-
          num_warps == (8 if ROWS == COLUMNS == 128 else 4) and not is_rdna1 and
          (num_stages > 2 if is_nvidia else num_stages == 2 and ROWS == COLUMNS == 64)
        # Its offsets have 32 bits. These clauses also give it 16-byte loads, and on AMD buffer instructions.
        # Its grid's y may be 65,535.
        when: >-
          k % 16 == 0 and aligned(a, 16) and aligned(b, 16) and m <= 4194240 and
          m * k < 1073741824 and n * k < 1073741824 and m * n < 536870912
        defines: {DEPTH: 64}
        params: {ROWS: [64, 128], COLUMNS: [64, 128], num_warps: [4, 8], num_stages: [2, 3, 4]}
        grid: cdiv(n, COLUMNS), cdiv(m, ROWS)
