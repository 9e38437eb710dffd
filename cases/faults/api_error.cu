// The program frees a pointer that it has moved past the start of its buffer.
// expect: api-error
// same-as-bare
#include "harness.cuh"

int main() {
  float *cursor = device_zeros<float>(4096);
  for (int row = 0; row < 3; row++, cursor += 1024) work<<<2, 64>>>(MICROSECOND);
  cudaError_t status = cudaFree(cursor);  // <- host
  show(status);
  return status != cudaSuccess;
}
