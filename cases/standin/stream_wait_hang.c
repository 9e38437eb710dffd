// One stream waits for another, which waits for a value that nobody writes.
// expect: stream-wait-hang
// flags: --hang-after 500ms --on-hang kill
#include "standin.h"

int main(void) {
  use_device(0);
  CUfunction consume = kernel("consume() run 20");
  CUstream first = new_stream(), second = new_stream();
  CUevent arrived = new_event();
  OK(cuStreamWaitValue32_v2(first, new_word(), 1, WAIT_EQUAL)); // <- host
  OK(cuEventRecord(arrived, first));
  OK(cuStreamWaitEvent(second, arrived, 0));
  OK(LAUNCH(consume, second));
  say("waiting");
  OK(cuStreamSynchronize(second));
}
