# yaml-language-server: $schema=hipkiln/spec/schemas/arch_matrix.json
version: 1

# Evidence holds for one compiler, so everyone who contributes results builds with the same one.
toolchain: embedded

archs:
  gfx906:
  gfx90a:
  gfx942:
  gfx950:
  gfx1010:
  gfx1030:
  gfx1100:
  gfx1151:
  gfx1200:
  gfx1201:
  sm_90:
    optional: true
