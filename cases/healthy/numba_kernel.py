# Numba compiles a kernel and launches it on a stream of its own.
# expect: quiet
import numpy
from numba import cuda

# numba-cuda looks up names that NumPy 2.5 has dropped.
for old, new in [("row_stack", "vstack"), ("trapz", "trapezoid"), ("in1d", "isin")]:
    if not hasattr(numpy, old):
        setattr(numpy, old, getattr(numpy, new))


@cuda.jit
def advance(values):
    i = cuda.grid(1)
    if i < values.size:
        values[i] += i


stream = cuda.stream()
values = cuda.to_device(numpy.zeros(1 << 16, dtype="int64"), stream=stream)
for _ in range(200):
    advance[256, 256, stream](values)
result = values.copy_to_host(stream=stream)
stream.synchronize()
print(result.sum())
