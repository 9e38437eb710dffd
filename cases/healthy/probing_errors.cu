// The errors that libraries provoke on purpose, and then handle.
// expect: quiet
// build: -lcuda
#include <cuda.h>

#include "harness.cuh"

// Its destructor runs while the runtime unloads.
struct Cache {
  void *memory = nullptr;
  ~Cache() { cudaFree(memory); }
} cache;

void ask_if_ready(cudaStream_t stream) {
  cudaEvent_t done;
  CHECK(cudaEventCreate(&done));
  work<<<2, 64, 0, stream>>>(20 * MILLISECOND);
  CHECK(cudaEventRecord(done, stream));
  while (cudaEventQuery(done) == cudaErrorNotReady) cudaStreamQuery(stream);
}

void ask_what_exists() {
  int on_host = 0;
  unsigned type;
  auto address = (CUdeviceptr)&on_host;
  printf("pointer: %d\n", cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address));

  CUmodule module;
  CUfunction function;
  CUdeviceptr global;
  size_t size;
  CHECK(cuModuleLoadData(&module, ".version 7.0\n.target sm_52\n.address_size 64\n"
                                  ".visible .entry plain() { ret; }"));
  printf("function: %d\n", cuModuleGetFunction(&function, module, "tuned"));
  printf("global: %d\n", cuModuleGetGlobal(&global, &size, module, "options"));
}

cudaGraph_t capture(cudaStream_t stream, int launches) {
  cudaGraph_t graph;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int i = 0; i < launches; i++) work<<<2, 64, 0, stream>>>(MICROSECOND);
  CHECK(cudaStreamEndCapture(stream, &graph));
  return graph;
}

void update_or_rebuild(cudaStream_t stream) {
  cudaGraph_t before = capture(stream, 2), after = capture(stream, 3);
  cudaGraphExec_t replay;
  cudaGraphExecUpdateResultInfo why;
  CHECK(cudaGraphInstantiateWithFlags(&replay, before, 0));
  show(cudaGraphExecUpdate(replay, after, &why));
  CHECK(cudaGraphInstantiateWithFlags(&replay, after, 0));
  CHECK(cudaGraphLaunch(replay, stream));
}

void autotune(cudaStream_t stream) {
  cudaGetLastError();
  for (int threads = 4096; threads >= 256; threads /= 2) {
    work<<<2, threads, 0, stream>>>(MICROSECOND);
    printf("%d threads: %s\n", threads, cudaGetErrorName(cudaGetLastError()));
  }
}

void allocate_what_fits() {
  for (size_t size : {size_t(1) << 42, size_t(1) << 41, size_t(1) << 24}) {
    cudaError_t status = cudaMalloc(&cache.memory, size);
    show(status);
    if (status == cudaSuccess) break;
  }
}

int main() {
  cudaStream_t stream = new_stream();
  ask_if_ready(stream);
  ask_what_exists();
  update_or_rebuild(stream);
  autotune(stream);
  allocate_what_fits();
  show(cudaDeviceSynchronize());
}
