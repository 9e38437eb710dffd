// A negative count becomes a request for 16 TiB, while the program holds a few buffers.
// expect: out-of-memory
// same-as-bare
#include "harness.cuh"

int main() {
  for (int layer = 0; layer < 4; layer++) device_zeros<char>(32 << 20);
  work<<<2, 64>>>(MICROSECOND);

  int rows = -1;
  float *table;
  cudaError_t status = cudaMalloc(&table, unsigned(rows) * sizeof(float[1024]));  // <- host
  show(status);
  return status != cudaSuccess;
}
