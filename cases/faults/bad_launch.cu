// A copy kernel asks for 50,000 threads in a block, or for too much shared memory, and never starts.
// Nobody checks, so the output is just wrong.
// same-as-bare
//
// variant: threads
// args: threads
// expect: bad-launch kernel=copy_text says="threads"
// variant: shared-memory
// args: shared-memory
// expect: bad-launch kernel=copy_text says="shared memory"
#include "harness.cuh"

constexpr int LENGTH = 50000;

__global__ void copy_text(char *to, const char *from) {
  for (int i = threadIdx.x; i < LENGTH; i += blockDim.x) to[i] = from[i];
}

int main(int, char **argv) {
  char *from = device_zeros<char>(LENGTH), *to = device_zeros<char>(LENGTH), last = 0;
  int threads = asked_for("threads", argv) ? LENGTH : 256;
  int shared_bytes = asked_for("shared-memory", argv) ? 2 * LENGTH : 0;
  cudaMemset(from, 'a', LENGTH);
  copy_text<<<1, threads, shared_bytes>>>(to, from);  // <- host
  cudaMemcpy(&last, to + LENGTH - 1, 1, cudaMemcpyDeviceToHost);
  printf("the copy ends in %d\n", last);
}
