// A kernel traps, misuses a barrier, or recurses past the end of its stack.
// same-as-bare
//
// variant: trap
// args: trap
// expect: launch-failure kernel=give_up
// variant: barrier
// args: barrier
// expect: illegal-instruction kernel=meet
//
// Which error an overrun stack gives depends on the GPU.
// variant: recursion
// args: recursion
// expect: stack-overflow|illegal-address kernel=descend
#include "harness.cuh"

__global__ void give_up() { __trap(); }

// The number of threads has to be a multiple of the warp size.
__global__ void meet(int threads) { asm volatile("bar.sync 1, %0;" : : "r"(threads)); }

__device__ __noinline__ int visit(int depth) {
  volatile int path[64];
  path[depth % 64] = depth;
  return depth == 0 ? 0 : visit(depth - 1) + path[depth % 64];
}

__global__ void descend(int depth, int *out) { *out = visit(depth); }

int main(int, char **argv) {
  int *out = device_zeros<int>();
  load(work, give_up, meet, descend);
  for (int i = 0; i < 100; i++) work<<<2, 64>>>(MICROSECOND);
  if (asked_for("trap", argv)) give_up<<<1, 64>>>();  // <- host trap
  if (asked_for("barrier", argv)) meet<<<1, 64>>>(33);  // <- host barrier
  if (asked_for("recursion", argv)) descend<<<1, 1>>>(1 << 20, out);  // <- host recursion
  for (int i = 0; i < 100; i++) work<<<2, 64>>>(MICROSECOND);
  show(cudaDeviceSynchronize());
}
