# The chip catalogue. tests/test_catalogue.py checks it against the compiler, with a probe for each capability.
#
# like:       the row whose keys this one starts from; `has` adds to that row's, and `lacks` takes away
# families:   source tags, the narrowest first
# generic:    the generic target whose code runs on the chip
# features:   what a target id may set
# vgprs:      32-bit registers for each lane of a SIMD, at the native wave size, with their allocation step
# agprs:      accumulation registers for each lane, where they are a file of their own
# max_waves:  for each SIMD
# lds_bytes:  the most that one workgroup can have
# lds_pool:   the LDS that `simds` SIMDs share: a CU, a workgroup processor or an SM
version: 1

gfx900:
  families: [gfx9]
  generic: gfx9-generic
  features: [xnack]
  has: [is_amd, is_wave64_native]
  wave_size: 64
  wave_sizes: [64]
  vgprs: 256
  vgpr_step: 4
  agprs: 0
  max_waves: 10
  simds: 4
  lds_bytes: 65536
  lds_pool: 65536
gfx902: {like: gfx900}
gfx904: {like: gfx900}
gfx909: {like: gfx900}
gfx90c: {like: gfx900}
gfx906: {like: gfx900, features: [sramecc, xnack], has: [has_dot2_f32_f16, has_dot4_i8, has_sdot4]}
gfx908: {like: gfx906, generic: null, agprs: 256, has: [is_cdna1, has_mfma]}
gfx90a:
  like: gfx908
  vgprs: 512
  vgpr_step: 8
  agprs: 0
  max_waves: 8
  lacks: [is_cdna1]
  has: [is_cdna2, has_mfma_f64, has_mfma_bf16]
gfx942: {like: gfx90a, families: [gfx94, gfx9], generic: gfx9-4-generic, lacks: [is_cdna2], has: [is_cdna3, has_fp8_fnuz]}
gfx950:
  like: gfx942
  families: [gfx95, gfx9]
  lds_bytes: 163840
  lds_pool: 163840
  lacks: [is_cdna3, has_fp8_fnuz]
  has: [is_cdna4, has_fp8_ocp, has_mfma_k32, has_dot2_f32_bf16]

gfx1010:
  families: [gfx101, gfx10]
  generic: gfx10-1-generic
  features: [xnack]
  has: [is_amd, is_rdna1, has_permlane16]
  wave_size: 32
  wave_sizes: [32, 64]
  vgprs: 1024
  vgpr_step: 8
  agprs: 0
  max_waves: 20
  simds: 4
  lds_bytes: 65536
  lds_pool: 131072
gfx1011: {like: gfx1010, has: [has_dot2_f32_f16, has_dot4_i8, has_sdot4]}
gfx1012: {like: gfx1011}
gfx1013: {like: gfx1010}
gfx1030:
  like: gfx1011
  families: [gfx103, gfx10]
  generic: gfx10-3-generic
  features: []
  vgpr_step: 16
  max_waves: 16
  lacks: [is_rdna1]
  has: [is_rdna2]
gfx1031: {like: gfx1030}
gfx1032: {like: gfx1030}
gfx1033: {like: gfx1030}
gfx1034: {like: gfx1030}
gfx1035: {like: gfx1030}
gfx1036: {like: gfx1030}

gfx1102:
  like: gfx1030
  families: [gfx110, gfx11]
  generic: gfx11-generic
  lacks: [is_rdna2, has_sdot4]
  has: [is_rdna3, has_wmma, has_wmma_w32, has_sudot4, has_dot2_f32_bf16]
gfx1103: {like: gfx1102}
gfx1100: {like: gfx1102, vgprs: 1536, vgpr_step: 24}
gfx1101: {like: gfx1100}
gfx1150: {like: gfx1102, families: [gfx115, gfx11]}
gfx1151: {like: gfx1150, vgprs: 1536, vgpr_step: 24}
gfx1152: {like: gfx1150}
gfx1153: {like: gfx1150}

gfx1200:
  like: gfx1100
  families: [gfx120, gfx12]
  generic: gfx12-generic
  lacks: [is_rdna3, has_wmma_w32]
  has: [is_rdna4, has_wmma_w32_gfx12, has_fp8_ocp, has_prefetch]
gfx1201: {like: gfx1200}
# Not in the gfx12 family: it lacks the WMMA shapes that files tagged .gfx12. are written for.
gfx1250:
  families: [gfx125]
  features: [sramecc, xnack]
  has: [is_amd, has_permlane16, has_wmma, has_wmma_k32, has_dot4_i8, has_sudot4, has_fp8_ocp, has_prefetch]
  wave_size: 32
  wave_sizes: [32]
  vgprs: 1024
  vgpr_step: 16
  agprs: 0
  max_waves: 16
  simds: 4
  lds_bytes: 327680
  lds_pool: 327680
gfx1251: {like: gfx1250}

# A generic target has what all of its chips have.
gfx9-generic: {like: gfx900, generic: null}
gfx9-4-generic: {like: gfx942, generic: null, families: [gfx9], lacks: [is_cdna3, has_fp8_fnuz]}
gfx10-1-generic: {like: gfx1010, generic: null}
gfx10-3-generic: {like: gfx1030, generic: null}
gfx11-generic: {like: gfx1102, generic: null, families: [gfx11]}
gfx12-generic: {like: gfx1200, generic: null}

sm_80:
  families: [sm]
  features: []
  has: [is_nvidia, has_mma, has_mma_f64]
  wave_size: 32
  wave_sizes: [32]
  vgprs: 512
  vgpr_step: 8
  agprs: 0
  max_waves: 16
  simds: 4
  lds_bytes: 166912
  lds_pool: 167936
sm_90: {like: sm_80, lds_bytes: 232448, lds_pool: 233472}
