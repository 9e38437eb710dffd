// A graph replays well until the flag that one of its nodes polls is cleared.
// expect: kernel-hang kernel=wait_for_flag
// flags: --hang-after 1s --on-hang kill
#include "harness.cuh"

__global__ void wait_for_flag(volatile int *flag) {
  unsigned long long start = nanos();
  while (*flag == 0 && patient(start)) {}  // <- device
}

int main() {
  int *flag = device_zeros<int>();
  cudaStream_t stream = new_stream();
  cudaGraph_t graph;
  cudaGraphExec_t replay;

  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int i = 0; i < 20; i++) work<<<2, 64, 0, stream>>>(MICROSECOND);
  wait_for_flag<<<2, 64, 0, stream>>>(flag);  // <- host
  for (int i = 0; i < 20; i++) work<<<2, 64, 0, stream>>>(MICROSECOND);
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiateWithFlags(&replay, graph, 0));

  CHECK(cudaMemsetAsync(flag, 1, sizeof(int), stream));
  for (int i = 0; i < 10; i++) CHECK(cudaGraphLaunch(replay, stream));
  CHECK(cudaMemsetAsync(flag, 0, sizeof(int), stream));
  CHECK(cudaGraphLaunch(replay, stream));
  say("waiting");
  CHECK(cudaStreamSynchronize(stream));
}
