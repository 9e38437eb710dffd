# One of a Python caller's launches faults, and the error surfaces in a synchronize.
# expect: illegal-address kernel=gather
from standin import SHAPE, arguments, cuda, kernel, use_device

use_device(0)
gather = kernel("gather(u32) run 50; fault $0")


def forward(layers: int) -> None:
    for _ in range(layers):
        cuda.cuLaunchKernel(gather, *SHAPE, None, arguments(0), None)


forward(100)
cuda.cuLaunchKernel(gather, *SHAPE, None, arguments(700), None)  # <- host
forward(100)
assert cuda.cuCtxSynchronize() == 700
