// Threads are cancelled by the hundred, wherever they happen to be.
// expect: quiet
// flags: --hang-after 500ms
#include "standin.h"

static CUfunction work;

static void *serve(void *unused) {
  use_device(0);
  CUstream stream = new_stream();
  for (;;) {
    OK(LAUNCH(work, stream));
    OK(cuStreamSynchronize(stream));
    pthread_testcancel();
  }
}

int main(void) {
  use_device(0);
  work = kernel("work() run 100");
  for (int round = 0; round < 200; round++) {
    pthread_t thread = new_thread(serve, 0);
    usleep(1000);
    pthread_cancel(thread);
    pthread_join(thread, NULL);
  }
  usleep(800000);
  say("done");
}
