// No thread waits in the driver: a host function is to wake the main thread, as in JAX.
// expect: kernel-hang kernel=stuck
// flags: --hang-after 500ms --on-hang kill
#include <semaphore.h>

#include "standin.h"

static void wake(void *done) { sem_post(done); }

int main(void) {
  sem_t done;
  sem_init(&done, 0, 0);
  use_device(0);
  CUstream stream = new_stream();
  OK(LAUNCH(kernel("stuck() run 20000000"), stream)); // <- host
  OK(cuLaunchHostFunc(stream, wake, &done));
  say("waiting");
  sem_wait(&done);
}
