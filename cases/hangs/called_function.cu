// The loop is in a function that the kernel calls. The device line is the call in the kernel.
// expect: kernel-hang kernel=consume
// flags: --hang-after 1s --on-hang kill
#include "harness.cuh"

__device__ __noinline__ void await(volatile int *flag) {
  unsigned long long start = nanos();
  while (*flag == 0 && patient(start)) {}
}

__global__ void consume(volatile int *flag) {
  await(flag);  // <- device
  flag[0] = 2;
}

int main() {
  consume<<<2, 64>>>(device_zeros<int>());  // <- host
  say("waiting");
  CHECK(cudaDeviceSynchronize());
}
