// A launcher that never uses CUDA starts a worker process, whose kernel does not end.
// expect: kernel-hang kernel=wait_for_flag
// flags: --hang-after 1s --on-hang kill
#include <sys/wait.h>

#include "harness.cuh"

__global__ void wait_for_flag(volatile int *flag) {
  unsigned long long start = nanos();
  while (*flag == 0 && patient(start)) {}  // <- device
}

int main(int, char **argv) {
  if (asked_for("worker", argv)) {
    int *flag = device_zeros<int>();
    wait_for_flag<<<2, 64>>>(flag);  // <- host
    say("waiting");
    return cudaDeviceSynchronize();
  }
  if (fork() == 0) {
    execl(argv[0], argv[0], "worker", nullptr);
    _exit(127);
  }
  wait(nullptr);
}
