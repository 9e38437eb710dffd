// A home-made barrier across the grid waits for blocks that cannot start until others end.
// expect: kernel-hang kernel=all_blocks_meet
// flags: --hang-after 1s --on-hang kill
#include "harness.cuh"

__global__ void all_blocks_meet(unsigned *arrived) {
  unsigned long long start = nanos();
  volatile unsigned *seen = arrived;
  if (threadIdx.x == 0) atomicAdd(arrived, 1);
  while (*seen < gridDim.x && patient(start)) {}  // <- device
  if (*seen < gridDim.x) *seen = gridDim.x;  // Out of patience: let the other blocks through.
}

int main() {
  unsigned *arrived = device_zeros<unsigned>();
  const int shared_bytes = 48 << 10;  // Few such blocks fit on a multiprocessor.
  all_blocks_meet<<<4096, 32, shared_bytes>>>(arrived);  // <- host
  say("waiting");
  CHECK(cudaDeviceSynchronize());
}
