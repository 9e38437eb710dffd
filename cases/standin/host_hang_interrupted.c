// The GPU is idle and the program waits for input, with no cycle to prove, until the user ends it.
// expect: host-hang severity=note
// flags: --hang-after 500ms
// signal: INT after 1500ms
#include "standin.h"

int main(void) {
  give_up_later();
  use_device(0);
  OK(LAUNCH(kernel("warm_up() run 100"), NULL));
  OK(cuCtxSynchronize());

  pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t has_input = PTHREAD_COND_INITIALIZER;
  pthread_mutex_lock(&lock);
  say("ready");
  for (;;) pthread_cond_wait(&has_input, &lock); // <- host
}
