// The whole GPU freezes for a second, which shows at once in an allocation, a 4-byte copy and a
// short kernel. A loop on the other GPU goes on.
// flags: --stall-after 400ms
// env: STANDIN_STATE=.
// variant: canary
// flags: --canary
// expect: gpu-contention severity=warning
// variant: no_canary
// expect: gpu-contention|slow-kernel|allocator-churn|implicit-sync certainty=likely says=--canary
// variant: other_process
// args: other_process
// flags: --canary
// expect: gpu-contention says=4000002
#include "standin.h"

enum Job { ALLOCATE, COPY, COMPUTE, COMPUTE_ON_SECOND_GPU, JOBS };
static int taken_by_other;
static pthread_barrier_t loaded;

static void *loop(void *argument) {
  enum Job job = (intptr_t)argument;
  use_device(job == COMPUTE_ON_SECOND_GPU);
  CUfunction match = kernel("match_triples() run 100");
  CUstream stream = new_stream();
  CUdeviceptr count = new_word(), result = new_word(), frame;
  pthread_barrier_wait(&loaded);

  for (int step = 0; step < STEPS; step++) {
    if (job == COMPUTE && step == ODD_STEP) {
      if (taken_by_other) standinOtherProcess(0, 4000002, GIB, 1, 1000);
      standinFreeze(0, 1000);
    }
    if (job == ALLOCATE) OK(cuMemAlloc_v2(&frame, MIB));
    else if (job == COPY) OK(cuMemcpyAsync(result, count, 4, stream));
    else OK(LAUNCH(match, stream));
    OK(cuStreamSynchronize(stream));
    if (job == ALLOCATE) OK(cuMemFree_v2(frame));
    usleep(job == COMPUTE ? 700 : 900);
  }
  return NULL;
}

int main(int argc, char **argv) {
  taken_by_other = VARIANT("other_process");
  pthread_t threads[JOBS];
  pthread_barrier_init(&loaded, NULL, JOBS);
  for (int job = 0; job < JOBS; job++) threads[job] = new_thread(loop, job);
  for (int job = 0; job < JOBS; job++) pthread_join(threads[job], NULL);
}
