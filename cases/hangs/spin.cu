// One of hundreds of launches of a kernel polls a flag that nobody sets.
// expect: kernel-hang kernel=consume severity=error
//
// variant: static
// flags: --hang-after 1s --on-hang kill
// variant: shared
// flags: --hang-after 1s --on-hang kill
// build: -cudart shared
// variant: per-thread
// flags: --hang-after 1s --on-hang kill
// build: --default-stream per-thread
// variant: full-queue
// flags: --hang-after 1s --on-hang kill
// args: full-queue
// variant: interrupted
// signal: INT after 1.5s
// variant: terminated
// signal: TERM after 1.5s
#include "harness.cuh"

__global__ void consume(volatile int *flag, int wanted, float *out) {
  unsigned long long start = nanos();
  if (threadIdx.x / 32 == 3) {
    while (*flag != wanted && patient(start)) {}  // <- device static shared per-thread full-queue
  }
  __syncthreads();
  out[threadIdx.x] += 1;
}

int main(int, char **argv) {
  int *flag = device_zeros<int>();
  float *out = device_zeros<float>(256);
  // With more launches behind it than the queue holds, the thread blocks in a launch.
  int behind = asked_for("full-queue", argv) ? 5000 : 300;

  for (int i = 0; i < 300; i++) consume<<<1, 256>>>(flag, 0, out);
  consume<<<1, 256>>>(flag, 1, out);  // <- host
  say("ready");
  say("waiting");
  for (int i = 0; i < behind; i++) consume<<<1, 256>>>(flag, 0, out);
  CHECK(cudaStreamSynchronize(0));
}
