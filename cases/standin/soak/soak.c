// Makes a great many driver calls, and prints its own and its parent's resident memory on the way.
#include "../standin.h"

enum { REPORTS = 20, CALLS_PER_STEP = 100 };

static double resident_mib(pid_t pid) {
  char path[64];
  long pages;
  snprintf(path, sizeof path, "/proc/%d/statm", pid);
  FILE *file = fopen(path, "r");
  HOLDS(file && fscanf(file, "%*d %ld", &pages) == 1);
  fclose(file);
  return (double)pages * sysconf(_SC_PAGESIZE) / MIB;
}

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

static void step(CUfunction empty, CUstream stream, CUevent done) {
  CUdeviceptr scratch;
  OK(cuMemAlloc_v2(&scratch, MIB));
  for (int i = 0; i < CALLS_PER_STEP - 4; i++) OK(LAUNCH(empty, stream, scratch));
  OK(cuEventRecord(done, stream));
  OK(cuEventSynchronize(done));
  OK(cuMemFree_v2(scratch));
}

int main(int argc, char **argv) {
  long calls = argc > 1 ? atol(argv[1]) : 100000000;
  long steps_per_report = calls / CALLS_PER_STEP / REPORTS;
  HOLDS(steps_per_report > 0);
  use_device(0);
  CUfunction empty = kernel("empty(ptr)");
  CUstream stream = new_stream();
  CUevent done = new_event();

  say("       calls  ns/call  program MiB  supervisor MiB");
  for (long report = 1; report <= REPORTS; report++) {
    double start = seconds();
    for (long i = 0; i < steps_per_report; i++) step(empty, stream, done);
    long made = steps_per_report * CALLS_PER_STEP;
    printf("%12ld %8.0f %12.1f %15.1f\n", report * made, (seconds() - start) * 1e9 / made,
           resident_mib(getpid()), resident_mib(getppid()));
    fflush(stdout);
  }
}
