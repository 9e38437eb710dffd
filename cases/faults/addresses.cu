// The faulting address names the memory, and tells which stream or node is to blame.
// same-as-bare
// build: --extended-lambda
//
// variant: read
// args: read
// expect: illegal-address kernel=gather says="read from the page at" says="4.0 TiB past the end"
// variant: streams
// args: streams
// expect: illegal-address kernel=scatter says="wrote to the page at"
// variant: graph
// args: graph
// expect: illegal-address kernel=scatter says="its graph was replayed"
// variant: misaligned
// args: misaligned
// expect: misaligned-address kernel=gather says="of 4.0 KiB from addresses.cu"
// variant: wrapper
// args: wrapper
// expect: illegal-address kernel=for_each
#include "harness.cuh"

__global__ void gather(float *out, const float *in, long long index) { *out = in[index]; }
__global__ void scatter(float *out, long long index) { out[index] = 1; }

template <class Body>
__global__ void for_each(Body body) {
  body(threadIdx.x);
}

template <class Body>
__attribute__((noinline)) void parallel_for(Body body) {
  for_each<<<1, 32>>>(body);
  cudaStreamQuery(0);
}

int main(int, char **argv) {
  constexpr long long FAR = 1ll << 40;
  float *data = device_zeros<float>(1024);
  cudaStream_t first = new_stream(), second = new_stream();
  load(work, gather, scatter);
  if (asked_for("read", argv)) gather<<<1, 1>>>(data, data, FAR);  // <- host read
  if (asked_for("misaligned", argv)) gather<<<1, 1>>>(data, (float *)((char *)data + 2), 0);  // <- host misaligned
  if (asked_for("wrapper", argv)) parallel_for([=] __device__(int i) { data[FAR + i] = 1; });  // <- host wrapper
  if (asked_for("streams", argv)) {
    work<<<1, 32, 0, first>>>(300 * MILLISECOND);
    scatter<<<1, 1, 0, second>>>(data, FAR);  // <- host streams
  }
  if (asked_for("graph", argv)) {
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    CHECK(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
    for (int i = 0; i < 200; i++) scatter<<<1, 1, 0, first>>>(data, i);
    scatter<<<1, 1, 0, first>>>(data, FAR);  // <- host graph
    for (int i = 0; i < 200; i++) scatter<<<1, 1, 0, first>>>(data, i);
    CHECK(cudaStreamEndCapture(first, &graph));
    CHECK(cudaGraphInstantiate(&replay, graph));
    CHECK(cudaGraphLaunch(replay, first));
  }
  show(cudaDeviceSynchronize());
}
