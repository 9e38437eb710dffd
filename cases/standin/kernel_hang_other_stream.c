// The host waits for one stream, which waits for a stuck kernel in another.
// expect: kernel-hang kernel=producer
// flags: --hang-after 500ms --on-hang kill
// variant: event
// variant: legacy
// args: legacy
#include "standin.h"

int main(int argc, char **argv) {
  use_device(0);
  CUfunction producer = kernel("producer(ptr) spin $0"), consumer = kernel("consumer() run 20");
  CUfunction bystander = kernel("bystander(ptr) spin $0");
  CUstream first, second = VARIANT("legacy") ? NULL : new_stream();
  CUevent produced = new_event();
  OK(cuStreamCreate(&first, 0));

  // Older than the culprit, but nobody waits for it.
  OK(LAUNCH(bystander, new_stream(), new_word()));
  OK(LAUNCH(producer, first, new_word())); // <- host
  if (second) {
    OK(cuEventRecord(produced, first));
    OK(cuStreamWaitEvent(second, produced, 0));
  }
  OK(LAUNCH(consumer, second));
  say("waiting");
  OK(cuStreamSynchronize(second));
}
