# Numba compiles a kernel and launches it on a stream of its own.
# expect: quiet
import numpy
from numba import cuda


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
