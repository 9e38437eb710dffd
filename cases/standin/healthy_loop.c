// A steady loop under conditions that are nobody's bug.
// expect: quiet
// flags: --stall-after 400ms --hang-after 500ms --on-hang kill
// variant: power_cap
// args: power_cap
// variant: stopped
// args: stopped
// variant: no_events_left
// args: no_events_left
// variant: canary
// flags: --canary
// env: STANDIN_STATE=.
// variant: timing
// flags: --timing
#include "standin.h"

// In a child, so that the supervisor is not stopped along with its job.
static void run_stopped_for_a_while(void) {
  pid_t child = fork();
  if (child == 0) return;
  RETURNS(child, waitpid(child, NULL, WUNTRACED));
  usleep(1000000);
  OK(kill(child, SIGCONT));
  exit(exit_status_of(child) != 0);
}

int main(int argc, char **argv) {
  if (VARIANT("stopped")) run_stopped_for_a_while();
  if (VARIANT("no_events_left")) standinEventsLeft(0);
  use_device(0);
  CUfunction track = kernel("track(ptr, u32) run $1; add $0");
  CUdeviceptr frames = new_word();
  for (int step = 0; step < STEPS; step++) {
    int capped = VARIANT("power_cap") && step > 200;
    standinThrottle(0, capped ? THROTTLE_POWER_CAP : 0);
    OK(LAUNCH(track, NULL, frames, capped ? STEP_US * 6 / 5 : STEP_US));
    if (VARIANT("stopped") && step == ODD_STEP) raise(SIGSTOP);
    OK(cuCtxSynchronize());
  }
  RETURNS(STEPS, WORD(frames));
}
