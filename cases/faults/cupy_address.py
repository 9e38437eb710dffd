# One of hundreds of launches of a CuPy kernel stores far past its array.
# expect: illegal-address kernel=scatter
# same-as-bare
import cupy

SOURCE = 'extern "C" __global__ void scatter(float *out, long long i) { out[i] = 3; }'
scatter = cupy.RawKernel(SOURCE, "scatter")
out = cupy.zeros(1024, dtype="float32")

try:
    for i in range(200):
        scatter((4,), (64,), (out, cupy.int64(i)))
    scatter((4,), (64,), (out, cupy.int64(1 << 40)))  # <- host
    for i in range(200):
        scatter((4,), (64,), (out, cupy.int64(i)))
    print(out.get()[0])
except RuntimeError as error:
    print("an illegal address:", "illegal memory access" in str(error))
