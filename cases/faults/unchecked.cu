// A kernel stores out of bounds, and the program checks nothing. It may not even wait.
// expect: illegal-address kernel=scatter
//
// variant: copies
// args: copy
// same-as-bare
// variant: exits
// same-as-bare
// variant: copies-dump
// args: copy
// flags: --dump-on-fault
// variant: exits-dump
// flags: --dump-on-fault
// variant: quits-dump
// args: quit
// flags: --dump-on-fault
#include "harness.cuh"
#include <unistd.h>

__global__ void scatter(float *out, long long index) {
  long long i = blockIdx.x == 5 && threadIdx.x == 7 ? index : threadIdx.x;
  out[i] = 3;  // <- device copies-dump exits-dump quits-dump
}

int main(int, char **argv) {
  float *data = device_zeros<float>(1024), first = 0;
  for (int i = 0; i < 100; i++) scatter<<<8, 64>>>(data, i);
  scatter<<<8, 64>>>(data, 1ll << 40);  // <- host
  if (asked_for("copy", argv)) cudaMemcpy(&first, data, sizeof first, cudaMemcpyDeviceToHost);
  if (asked_for("quit", argv)) _exit(0);
  printf("result %g\n", first);
}
