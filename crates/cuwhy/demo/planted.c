// The bugs that `cuwhy demo` plants. Like most programs, it checks no errors.
#include <string.h>
#include <unistd.h>

#include "driver.h"

static const uint64_t give_up_ns = 20000000000;

static void hang(void) {
  LAUNCH(gather, 1, 256, 1024);
  LAUNCH(wait_for_flag, 4, 256, give_up_ns);
  LAUNCH(gather, 1, 256, 1024);
  cuCtxSynchronize();
}

static void fault(void) {
  for (int i = 0; i < 200; i++) LAUNCH(gather, 1, 256, 1024);
  LAUNCH(gather, 1, 256, 1ull << 40);
  for (int i = 0; i < 200; i++) LAUNCH(gather, 1, 256, 1024);
  cuCtxSynchronize();
}

static void bad_launch(void) {
  LAUNCH(gather, 1, 50000, 1024);
  cuCtxSynchronize();
}

static void read_frame(int frame) {
  usleep(frame == 1400 ? 600000 : 300);
}

static void stall(void) {
  for (int frame = 0; frame < 2000; frame++) {
    read_frame(frame);
    LAUNCH(wait_for_flag, 4, 256, 200000);
    LAUNCH(gather, 1, 256, 1024);
    cuCtxSynchronize();
  }
}

int main(int argc, char **argv) {
  if (!start_gpu()) return 1;
  const char *bug = argc > 1 ? argv[1] : "none";
  if (!strcmp(bug, "hang")) hang();
  if (!strcmp(bug, "fault")) fault();
  if (!strcmp(bug, "bad-launch")) bad_launch();
  if (!strcmp(bug, "stall")) stall();
  return 0;
}
