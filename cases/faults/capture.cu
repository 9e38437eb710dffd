// During a capture the program synchronizes, allocates on another thread, or forgets the stream.
// same-as-bare
//
// variant: synchronize
// args: synchronize
// expect: capture-invalidated
// variant: other-thread
// args: other-thread
// expect: capture-invalidated
// variant: escaped
// args: escaped
// expect: escaped-capture kernel=work severity=warning
#include <thread>

#include "harness.cuh"

void prefetch() {
  void *batch;
  show(cudaMalloc(&batch, 1 << 20));  // <- host other-thread
}

int main(int, char **argv) {
  cudaStream_t stream = new_stream();
  work<<<2, 64, 0, stream>>>(MICROSECOND);
  CHECK(cudaStreamSynchronize(stream));

  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  work<<<2, 64, 0, stream>>>(MICROSECOND);
  if (asked_for("synchronize", argv)) show(cudaStreamSynchronize(stream));  // <- host synchronize
  if (asked_for("other-thread", argv)) std::thread(prefetch).join();
  if (asked_for("escaped", argv)) work<<<2, 64>>>(MICROSECOND);  // <- host escaped
  work<<<2, 64, 0, stream>>>(MICROSECOND);
  cudaGraph_t graph;
  show(cudaStreamEndCapture(stream, &graph));
  show(cudaDeviceSynchronize());
}
