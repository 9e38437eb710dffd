// One of a graph's alike nodes faults after many replays, and only the graph's marks tell which.
// variant: store
// args: store
// expect: illegal-address certainty=likely says="marks inside the graph"
// variant: assert
// args: assert
// expect: device-assert certainty=likely says="marks inside the graph"
// needs: alone
#include <cassert>

#include "harness.cuh"

enum { HEALTHY, STORE, ASSERT };

__global__ void gather(const int *mode) {
  assert(*mode != ASSERT);
  if (*mode == STORE) *reinterpret_cast<volatile int *>(16) = 1;
}

int main(int, char **argv) {
  int *healthy = device_zeros<int>(), *mode = device_zeros<int>();
  cudaStream_t stream = new_stream();
  auto think = [&] {
    for (int i = 0; i < 30; i++) work<<<2, 64, 0, stream>>>(20 * MICROSECOND);
  };
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  gather<<<1, 1, 0, stream>>>(healthy);
  think();
  gather<<<1, 1, 0, stream>>>(healthy);
  think();
  gather<<<1, 1, 0, stream>>>(mode);  // <- host
  gather<<<1, 1, 0, stream>>>(healthy);
  think();
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiateWithFlags(&replay, graph, 0));

  for (int i = 0; i < 10; i++) {
    CHECK(cudaGraphLaunch(replay, stream));
    CHECK(cudaStreamSynchronize(stream));
  }
  int bad = asked_for("store", argv) ? STORE : ASSERT;
  CHECK(cudaMemcpyAsync(mode, &bad, sizeof bad, cudaMemcpyHostToDevice, stream));
  for (int i = 0; i < 3; i++) cudaGraphLaunch(replay, stream);
  CHECK(cudaStreamSynchronize(stream));
}
