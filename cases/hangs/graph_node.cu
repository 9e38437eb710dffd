// One of a graph's alike nodes hangs. Without a dump, its marks tell which.
// expect: kernel-hang kernel=wait_for_flag
// flags: --hang-after 1s
// signal: INT after 1.5s
#include "harness.cuh"

__global__ void wait_for_flag(volatile int *flag) {
  unsigned long long start = nanos();
  while (*flag == 0 && nanos() - start < 20000 * MILLISECOND) {}
}

int main() {
  volatile int *set = shared_flag(), *never = shared_flag();
  *set = 1;
  cudaStream_t stream = new_stream();
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int i = 0; i < 20; i++) wait_for_flag<<<1, 1, 0, stream>>>(set);
  wait_for_flag<<<1, 1, 0, stream>>>(never);  // <- host
  for (int i = 0; i < 20; i++) wait_for_flag<<<1, 1, 0, stream>>>(set);
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiateWithFlags(&replay, graph, 0));

  CHECK(cudaGraphLaunch(replay, stream));
  say("ready");
  say("waiting");
  CHECK(cudaStreamSynchronize(stream));
}
