// One bad launch hides among 600 good launches of the same kernels. The error surfaces at the end.
// same-as-bare
// repeat: 20 pass=19
//
// variant: load
// args: load
// expect: illegal-address kernel=gather
// variant: store
// args: store
// expect: illegal-address kernel=scatter
// variant: store-on-hang-kill
// args: store
// flags: --on-hang kill
// repeat: 3 pass=3
// expect: illegal-address kernel=scatter
// variant: misaligned
// args: misaligned
// expect: misaligned-address kernel=read_word
// variant: assert
// args: assert
// expect: device-assert kernel=check_index
// needs: alone
// variant: load-in-waves
// args: load waves
// expect: illegal-address kernel=gather
// variant: store-in-waves
// args: store waves
// expect: illegal-address kernel=scatter
// variant: misaligned-in-waves
// args: misaligned waves
// expect: misaligned-address kernel=read_word
// variant: assert-in-waves
// args: assert waves
// expect: device-assert kernel=check_index
// needs: alone
#include <cassert>

#include "harness.cuh"

// In a grid of many waves, the guilty block runs long after the first and long before the last.
__device__ bool is_guilty() { return blockIdx.x == gridDim.x / 2; }

__global__ void gather(float *data, long long index) {
  data[threadIdx.x] = 2 * data[is_guilty() ? index : 0];
}

__global__ void scatter(float *data, long long index) {
  data[is_guilty() && threadIdx.x == 7 ? index : threadIdx.x] = 3;
}

__global__ void read_word(float *data, int byte) {
  data[threadIdx.x] = *(float *)((char *)data + (is_guilty() ? byte : 0));
}

__global__ void check_index(unsigned limit) { assert(!is_guilty() || threadIdx.x < limit); }

int blocks;

void good_launches(float *data) {
  for (int i = 0; i < 75; i++) {
    gather<<<blocks, 64>>>(data, i);
    scatter<<<blocks, 64>>>(data, i);
    read_word<<<blocks, 64>>>(data, 4 * i);
    check_index<<<blocks, 64>>>(64);
  }
}

int main(int argc, char **argv) {
  // An H100 runs 4,224 such blocks at once.
  blocks = argc > 2 ? 100'000 : 8;
  float *data = device_zeros<float>(1024);
  const long long far = 1ll << 40;
  good_launches(data);
  if (asked_for("load", argv)) gather<<<blocks, 64>>>(data, far);  // <- host load load-in-waves
  if (asked_for("store", argv)) scatter<<<blocks, 64>>>(data, far);  // <- host store store-on-hang-kill store-in-waves
  if (asked_for("misaligned", argv)) read_word<<<blocks, 64>>>(data, 1);  // <- host misaligned misaligned-in-waves
  if (asked_for("assert", argv)) check_index<<<blocks, 64>>>(63);  // <- host assert assert-in-waves
  good_launches(data);
  show(cudaDeviceSynchronize());
}
