// Two threads take turns on one stream, as PyTorch's main thread and its backward pass do.
#include "standin.h"

static pthread_barrier_t turn;
static CUfunction backward;

static void *run_backward(void *unused) {
  use_device(0);
  for (int step = 0; step < STEPS; step++) {
    pthread_barrier_wait(&turn);
    OK(LAUNCH(backward, NULL, 0));
    OK(cuStreamSynchronize(NULL));
    pthread_barrier_wait(&turn);
  }
  return unused;
}

int main(void) {
  use_device(0);
  CUfunction update = kernel("update() run 0");
  backward = kernel("backward() run 400");
  pthread_barrier_init(&turn, NULL, 2);
  pthread_t thread = new_thread(run_backward, 0);
  for (int step = 0; step <= STEPS; step++) {
    OK(LAUNCH(update, NULL, 0));
    usleep(1500);
    for (int half = 0; half < 2 && step < STEPS; half++) pthread_barrier_wait(&turn);
  }
  pthread_join(thread, NULL);
}
