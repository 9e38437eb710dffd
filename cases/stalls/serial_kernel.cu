// After thousands of small steps, one thread copies 20 MB byte by byte while the host waits.
// expect: serial-kernel kernel=copy_text severity=note
// needs: alone
#include "harness.cuh"

__global__ void copy_text(char *to, const char *from, int length) {
  for (int i = 0; i < length; i++) to[i] = from[i];
}

int main() {
  const int length = 20 << 20;
  char *from = device_zeros<char>(length), *to = device_zeros<char>(length);
  for (int step = 0; step < 2000; step++) {
    work<<<16, 128>>>(50 * MICROSECOND);
    CHECK(cudaDeviceSynchronize());
  }
  copy_text<<<1, 1>>>(to, from, length);  // <- host
  CHECK(cudaDeviceSynchronize());
}
