// A host function wants the lock that the main thread holds while it synchronizes.
// expect: callback-hang
// flags: --hang-after 500ms --on-hang kill
#include "standin.h"

static pthread_mutex_t results = PTHREAD_MUTEX_INITIALIZER;

static void publish(void *unused) {
  pthread_mutex_lock(&results); // <- host
  pthread_mutex_unlock(&results);
}

int main(void) {
  give_up_later();
  use_device(0);
  CUstream stream = new_stream();
  pthread_mutex_lock(&results);
  OK(LAUNCH(kernel("reduce() run 100"), stream));
  OK(cuLaunchHostFunc(stream, publish, NULL));
  say("waiting");
  OK(cuStreamSynchronize(stream));
}
