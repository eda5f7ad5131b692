# What `make demo` runs, on the scene from `cubefactor simulate demo/scene.hdr`.
# Paths are relative to this file. With no k, the materials are counted.
job: unmix
input: ../demo/scene.hdr
output: ../demo/unmix
library: ../demo/scene.truth.zarr
