#!/bin/sh
# PTX 8.0 loads on every driver from CUDA 12.0 on. Its lines name the source by a relative path.
set -eu
cd "$(dirname "$0")"
ptx=$("${NVCC:-nvcc}" -ptx -lineinfo -arch=compute_75 kernels.cu -o -)
printf '%s\n' "$ptx" |
    sed 's/^\.version .*/.version 8.0/; s|"/.*/kernels.cu"|"kernels.cu"|; /^\/\//d' >kernels.ptx
