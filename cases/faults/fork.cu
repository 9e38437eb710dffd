// The program uses the GPU and then forks a worker, which tries to use it too.
// expect: fork-after-init
// same-as-bare
#include <sys/wait.h>

#include "harness.cuh"

int main() {
  work<<<2, 64>>>(MICROSECOND);
  CHECK(cudaDeviceSynchronize());
  if (fork() == 0) {
    void *batch;
    show(cudaMalloc(&batch, 1 << 20));  // <- host
    _exit(0);
  }
  wait(nullptr);
}
