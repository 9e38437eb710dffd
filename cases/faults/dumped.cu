// A bad load or a failed assert among hundreds of launches, with a dump to give the device line.
// flags: --dump-on-fault
//
// variant: load
// args: load
// expect: illegal-address kernel=gather
// variant: assert
// args: assert
// expect: device-assert kernel=gather
// needs: alone
#include <cassert>

#include "harness.cuh"

__global__ void gather(float *out, const float *in, long long index) {
  assert(index >= 0 || threadIdx.x != 7);  // <- device assert
  out[threadIdx.x] = 2 * in[blockIdx.x == 2 ? index : 0];  // <- device load
}

int main(int, char **argv) {
  float *data = device_zeros<float>(2048);
  long long bad = asked_for("load", argv) ? 1ll << 40 : -1;
  for (int i = 0; i < 200; i++) gather<<<4, 64>>>(data, data + 1024, i);
  gather<<<4, 64>>>(data, data + 1024, bad);  // <- host
  for (int i = 0; i < 200; i++) gather<<<4, 64>>>(data, data + 1024, i);
  show(cudaDeviceSynchronize());
}
