// The program destroys its own context again and again, every other time with work still pending.
// expect: quiet
#include "harness.cuh"

int main() {
  for (int round = 0; round < 5; round++) {
    device_zeros<char>(1 << 20);
    cudaStream_t stream = new_stream();
    for (int i = 0; i < 50; i++) work<<<2, 64, 0, stream>>>(100 * MICROSECOND);
    if (round % 2) CHECK(cudaStreamSynchronize(stream));
    show(cudaDeviceReset());
  }
}
