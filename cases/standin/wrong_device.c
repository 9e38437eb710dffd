// A call is refused because its stream or function is another device's, or its thread has no context.
// expect: wrong-device
// variant: stream
// args: stream
// variant: function
// args: function
// variant: no_context
#include "standin.h"

static void *allocate_without_context(void *unused) {
  CUdeviceptr buffer;
  RETURNS(INVALID_CONTEXT, cuMemAlloc_v2(&buffer, MIB)); // <- host no_context
  return NULL;
}

int main(int argc, char **argv) {
  use_device(0);
  CUfunction first_gpus = kernel("scale() run 20");
  CUstream first_gpus_stream = new_stream();
  use_device(1);
  CUfunction second_gpus = kernel("scale() run 20");

  if (VARIANT("stream")) RETURNS(INVALID_HANDLE, LAUNCH(second_gpus, first_gpus_stream)); // <- host stream
  else if (VARIANT("function")) RETURNS(INVALID_HANDLE, LAUNCH(first_gpus, NULL));        // <- host function
  else pthread_join(new_thread(allocate_without_context, 0), NULL);
}
