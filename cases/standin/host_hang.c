// The GPU is idle, and two threads each want the lock that the other holds.
// expect: host-hang
// flags: --hang-after 500ms --on-hang kill
#include "standin.h"

static pthread_mutex_t queue = PTHREAD_MUTEX_INITIALIZER, cache = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t each_holds_one;

static void *evict(void *unused) {
  pthread_mutex_lock(&cache);
  pthread_barrier_wait(&each_holds_one);
  pthread_mutex_lock(&queue); // <- host
  return NULL;
}

int main(void) {
  give_up_later();
  use_device(0);
  OK(LAUNCH(kernel("warm_up() run 100"), NULL));
  OK(cuCtxSynchronize());

  pthread_barrier_init(&each_holds_one, NULL, 2);
  pthread_mutex_lock(&queue);
  new_thread(evict, 0);
  pthread_barrier_wait(&each_holds_one);
  say("waiting");
  pthread_mutex_lock(&cache); // <- host
}
