// A call that captures forbid breaks one, from the capturing thread or from another.
// expect: capture-invalidated
// variant: same_thread
// variant: other_thread
// args: other_thread
#include "standin.h"

static void *prefetch(void *unused) {
  CUdeviceptr batch;
  use_device(0);
  RETURNS(CAPTURE_UNSUPPORTED, cuMemAlloc_v2(&batch, MIB)); // <- host other_thread
  return NULL;
}

int main(int argc, char **argv) {
  use_device(0);
  CUfunction layer = kernel("layer() run 20");
  CUstream stream = new_stream();
  CUgraph graph;
  OK(cuStreamBeginCapture_v2(stream, CAPTURE_GLOBAL));
  OK(LAUNCH(layer, stream));
  if (VARIANT("other_thread")) pthread_join(new_thread(prefetch, 0), NULL);
  else RETURNS(CAPTURE_UNSUPPORTED, cuStreamSynchronize(stream)); // <- host same_thread
  RETURNS(CAPTURE_INVALIDATED, LAUNCH(layer, stream));
  RETURNS(CAPTURE_INVALIDATED, cuStreamEndCapture(stream, &graph));
}
