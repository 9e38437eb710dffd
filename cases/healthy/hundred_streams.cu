// Kernels on 100 streams wait for each other, which works only while all of them run at once.
// expect: quiet
#include "harness.cuh"

constexpr int STREAMS = 100;

__global__ void meet(int *arrived, int *met) {
  unsigned long long start = nanos();
  atomicAdd(arrived, 1);
  while (atomicAdd(arrived, 0) < STREAMS && patient(start)) {}
  if (patient(start)) atomicAdd(met, 1);
  else atomicAdd(arrived, STREAMS);  // Let the others through.
}

int main() {
  int *counts = device_zeros<int>(2), met;
  cudaStream_t streams[STREAMS];
  for (auto &stream : streams) stream = new_stream();
  for (auto stream : streams) meet<<<1, 1, 0, stream>>>(counts, counts + 1);
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaMemcpy(&met, counts + 1, sizeof met, cudaMemcpyDeviceToHost));
  printf("%d kernels met\n", met);
  return met != STREAMS;
}
