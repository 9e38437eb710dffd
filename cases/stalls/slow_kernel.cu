// One frame in 4,000 has data that keeps its kernel busy for 0.4 s. The launch looks like any other.
// expect: slow-kernel kernel=settle severity=warning
// needs: alone
//
// variant: plain
// variant: timing
// flags: --timing
#include "harness.cuh"

__global__ void settle(int *frames_seen) {
  unsigned long long start = nanos();
  unsigned long long needed = *frames_seen == 2500 ? 400 * MILLISECOND : 100 * MICROSECOND;
  while (nanos() - start < needed) {}
}

__global__ void advance(int *frames_seen) { ++*frames_seen; }

int main() {
  int *frames_seen = device_zeros<int>();
  for (int frame = 0; frame < 4000; frame++) {
    work<<<16, 128>>>(50 * MICROSECOND);
    settle<<<16, 128>>>(frames_seen);  // <- host
    advance<<<1, 1>>>(frames_seen);
    CHECK(cudaDeviceSynchronize());
  }
}
