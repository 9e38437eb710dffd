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
#include <cassert>

#include "harness.cuh"

__global__ void gather(float *data, long long index) {
  data[threadIdx.x] = 2 * data[blockIdx.x == 2 ? index : 0];
}

__global__ void scatter(float *data, long long index) {
  data[blockIdx.x == 5 && threadIdx.x == 7 ? index : threadIdx.x] = 3;
}

__global__ void read_word(float *data, int byte) {
  data[threadIdx.x] = *(float *)((char *)data + byte);
}

__global__ void check_index(unsigned limit) { assert(threadIdx.x < limit); }

void good_launches(float *data) {
  for (int i = 0; i < 75; i++) {
    gather<<<8, 64>>>(data, i);
    scatter<<<8, 64>>>(data, i);
    read_word<<<8, 64>>>(data, 4 * i);
    check_index<<<1, 64>>>(64);
  }
}

int main(int, char **argv) {
  float *data = device_zeros<float>(1024);
  const long long far = 1ll << 40;
  good_launches(data);
  if (asked_for("load", argv)) gather<<<8, 64>>>(data, far);  // <- host load
  if (asked_for("store", argv)) scatter<<<8, 64>>>(data, far);  // <- host store store-on-hang-kill
  if (asked_for("misaligned", argv)) read_word<<<8, 64>>>(data, 1);  // <- host misaligned
  if (asked_for("assert", argv)) check_index<<<1, 64>>>(63);  // <- host assert
  good_launches(data);
  show(cudaDeviceSynchronize());
}
