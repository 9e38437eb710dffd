// A slow capture forks to a second stream while older work is pending. Its launches do not run,
// however long it stays open, and nothing may be added to its graph.
// expect: quiet
// flags: --hang-after 300ms
#include "harness.cuh"

__global__ void count(int *total) { atomicAdd(total, 1); }

int main() {
  int *total = device_zeros<int>(), result;
  cudaStream_t older = new_stream(), origin = new_stream(), branch = new_stream();
  cudaEvent_t split, joined;
  CHECK(cudaEventCreateWithFlags(&split, cudaEventDisableTiming));
  CHECK(cudaEventCreateWithFlags(&joined, cudaEventDisableTiming));
  load(work, count);
  for (int i = 0; i < 20; i++) work<<<2, 64, 0, older>>>(5 * MILLISECOND);

  cudaGraph_t graph;
  CHECK(cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal));
  count<<<1, 1, 0, origin>>>(total);
  CHECK(cudaEventRecord(split, origin));
  CHECK(cudaStreamWaitEvent(branch, split));
  count<<<1, 1, 0, branch>>>(total);
  usleep(600'000);
  CHECK(cudaEventRecord(joined, branch));
  CHECK(cudaStreamWaitEvent(origin, joined));
  count<<<1, 1, 0, origin>>>(total);
  CHECK(cudaStreamEndCapture(origin, &graph));

  size_t nodes;
  cudaGraphExec_t replay;
  CHECK(cudaGraphGetNodes(graph, nullptr, &nodes));
  CHECK(cudaGraphInstantiateWithFlags(&replay, graph, 0));
  for (int i = 0; i < 100; i++) CHECK(cudaGraphLaunch(replay, origin));
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaMemcpy(&result, total, sizeof result, cudaMemcpyDeviceToHost));
  printf("%zu nodes counted to %d\n", nodes, result);
}
