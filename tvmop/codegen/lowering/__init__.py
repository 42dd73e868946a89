"""From an s_tir schedule to the statements of a kernel. Defaults and users' schedules take the same way.

blocks, stages     a kernel, or an op's stages, as blocks for TVM to schedule
reader             the scheduled loops, read back as a nest (see nests)
unfusing, marking  the nest in normal form: no fused loops, and only vectors that can run as such
stores             a fused stage's stores, in place of the outline's one
versions           copies of the nest for tiny sizes
writer             the nest as statements in a frame, with bounds, totals, caches and prefetch
kernels            all of that for a stage; formulas does it for a formula's tile
"""
