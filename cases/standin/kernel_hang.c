// A kernel polls a flag that nobody sets, with hundreds of launches before and behind it.
// expect: kernel-hang kernel=wait_for_flag severity=error
// flags: --hang-after 500ms --on-hang kill
// variant: context
// variant: stream
// args: stream
// variant: event
// args: event
// variant: polling
// args: polling
// variant: copy
// args: copy
// variant: full_queue
// args: full_queue
#include "standin.h"

int main(int argc, char **argv) {
  use_device(0);
  CUfunction scale = kernel("scale() run 20"), wait_for_flag = kernel("wait_for_flag(ptr) spin $0");
  CUdeviceptr set = new_word(), never_set = new_word();
  CUevent done = new_event();
  WORD(set) = 1;

  for (int i = 0; i < 300; i++) OK(LAUNCH(scale, NULL));
  OK(LAUNCH(wait_for_flag, NULL, set));
  OK(LAUNCH(wait_for_flag, NULL, never_set)); // <- host
  OK(LAUNCH(wait_for_flag, NULL, set));
  for (int i = 0; i < 300; i++) OK(LAUNCH(scale, NULL));
  OK(cuEventRecord(done, NULL));

  uint32_t result;
  say("waiting");
  if (VARIANT("stream")) OK(cuStreamSynchronize(NULL));
  if (VARIANT("event")) OK(cuEventSynchronize(done));
  if (VARIANT("copy")) OK(cuMemcpyDtoH_v2(&result, set, sizeof result));
  while (VARIANT("polling") && cuEventQuery(done) == NOT_READY) usleep(200);
  for (int i = 0; VARIANT("full_queue") && i < 2000; i++) OK(LAUNCH(scale, NULL));
  OK(cuCtxSynchronize());
}
