// Two threads track points, one on each GPU. A shared buffer was allocated by whichever came first,
// so the other's first kernel is given another device's memory.
// expect: wrong-device kernel=convert_to_float certainty=likely
// variant: illegal_address
// variant: launch_failure
// args: launch_failure
#include "standin.h"

static CUdeviceptr shared_frame;
static pthread_barrier_t allocated;
static int error = ILLEGAL_ADDRESS;

static void *track(void *argument) {
  int device = (intptr_t)argument;
  use_device(device);
  CUfunction convert = kernel("convert_to_float(ptr, ptr, u32) fault $2; touch $0; touch $1; run 200");
  CUdeviceptr floats;
  OK(cuMemAlloc_v2(&floats, 4 * MIB));
  if (device == 0) OK(cuMemAlloc_v2(&shared_frame, MIB));
  pthread_barrier_wait(&allocated);

  int fault = device == 1 && error == LAUNCH_FAILED ? LAUNCH_FAILED : 0;
  OK(LAUNCH(convert, NULL, shared_frame, floats, fault)); // <- host
  RETURNS(device == 1 ? error : 0, cuCtxSynchronize());
  return NULL;
}

int main(int argc, char **argv) {
  if (VARIANT("launch_failure")) error = LAUNCH_FAILED;
  pthread_barrier_init(&allocated, NULL, 2);
  pthread_t trackers[] = {new_thread(track, 0), new_thread(track, 1)};
  for (int i = 0; i < 2; i++) pthread_join(trackers[i], NULL);
}
