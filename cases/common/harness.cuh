// What the cases on the CUDA runtime share.
#pragma once

#include <initializer_list>

#include "harness.h"

__device__ __forceinline__ unsigned long long nanos() {
  unsigned long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__device__ __forceinline__ bool patient(unsigned long long start) {
  return nanos() - start < PATIENCE;
}

// Healthy work that takes the same time on any GPU.
__global__ void work(unsigned long long duration) {
  unsigned long long start = nanos();
  while (nanos() - start < duration) {}
}

template <class T>
T *device_zeros(size_t count = 1) {
  T *memory;
  CHECK(cudaMalloc(&memory, count * sizeof(T)));
  CHECK(cudaMemset(memory, 0, count * sizeof(T)));
  CHECK(cudaDeviceSynchronize());
  return memory;
}

// A zero that both the host and a running kernel can reach.
inline volatile int *shared_flag() {
  int *flag;
  CHECK(cudaMallocHost(&flag, sizeof(int)));
  *flag = 0;
  return flag;
}

inline cudaStream_t new_stream() {
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

// A kernel's first launch waits for running kernels, unless it was loaded before.
template <class... Kernels>
void load(Kernels... kernels) {
  cudaFuncAttributes attributes;
  for (const void *kernel : {(const void *)kernels...}) {
    CHECK(cudaFuncGetAttributes(&attributes, kernel));
  }
}

inline void show(cudaError_t status) { say(cudaGetErrorName(status)); }
