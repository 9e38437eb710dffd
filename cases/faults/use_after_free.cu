// A kernel is given a pointer into the middle of a buffer that was freed.
// expect: use-after-free kernel=scale certainty=likely
// same-as-bare
#include "harness.cuh"

__global__ void scale(float *out, const float *in) { out[threadIdx.x] = 2 * in[threadIdx.x]; }

int main() {
  float *out = device_zeros<float>(256);
  float *table = device_zeros<float>(16 << 20);  // So large that its free unmaps it.
  float *row = table + (8 << 20);
  for (int i = 0; i < 100; i++) scale<<<1, 256>>>(out, row);
  CHECK(cudaFree(table));
  for (int i = 0; i < 100; i++) scale<<<1, 256>>>(out, out);
  scale<<<1, 256>>>(out, row);  // <- host
  show(cudaDeviceSynchronize());
}
