// Sixteen threads share two GPUs, and one of them hangs while the rest finish.
// expect: kernel-hang kernel=wait_for_flag
// flags: --hang-after 500ms --on-hang kill
// variant: own_streams
// variant: per_thread_streams
// args: per_thread
#include "standin.h"

enum { THREADS = 16, CULPRIT = 11 };
static int per_thread;
static pthread_barrier_t loaded;

static void *worker(void *argument) {
  int index = (intptr_t)argument;
  use_device(index % 2);
  CUfunction scale = kernel("scale() run 20"), wait_for_flag = kernel("wait_for_flag(ptr) spin $0");
  CUstream stream = per_thread ? NULL : new_stream();
  LaunchKernel *launch = per_thread ? cuLaunchKernel_ptsz : cuLaunchKernel;
  pthread_barrier_wait(&loaded);

  for (int i = 0; i < 200; i++) OK(LAUNCH_WITH(launch, scale, 64, 256, stream));
  if (index == CULPRIT) {
    OK(LAUNCH_WITH(launch, wait_for_flag, 4, 256, stream, new_word())); // <- host
    say("waiting");
  }
  OK(per_thread ? cuStreamSynchronize_ptsz(NULL) : cuStreamSynchronize(stream));
  return NULL;
}

int main(int argc, char **argv) {
  per_thread = VARIANT("per_thread");
  pthread_t workers[THREADS];
  pthread_barrier_init(&loaded, NULL, THREADS);
  for (int i = 0; i < THREADS; i++) workers[i] = new_thread(worker, i);
  for (int i = 0; i < THREADS; i++) pthread_join(workers[i], NULL);
}
