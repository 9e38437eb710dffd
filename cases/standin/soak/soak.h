// Repeats a step, and prints what the program and the supervisor use on the way.
// Private memory leaves out code and the ring, which both processes map.
#pragma once
#include "../standin.h"

enum { REPORTS = 20 };

typedef struct { double all, private; } Resident;

static Resident resident_mib(pid_t pid) {
  char path[64];
  long pages, shared;
  snprintf(path, sizeof path, "/proc/%d/statm", pid);
  FILE *file = fopen(path, "r");
  HOLDS(file && fscanf(file, "%*d %ld %ld", &pages, &shared) == 2);
  fclose(file);
  double page_mib = (double)sysconf(_SC_PAGESIZE) / MIB;
  return (Resident){pages * page_mib, (pages - shared) * page_mib};
}

static double seconds(clockid_t clock) {
  struct timespec now;
  OK(clock_gettime(clock, &now));
  return now.tv_sec + now.tv_nsec / 1e9;
}

#define SOAK(things, count, per_step, step) do { \
  long steps = (count) / (per_step) / REPORTS, made = steps * (per_step); \
  HOLDS(steps > 0); \
  clockid_t supervisors_cpu; \
  OK(clock_getcpuclockid(getppid(), &supervisors_cpu)); \
  printf("%12s  ns each  program MiB  supervisor MiB  private MiB  CPU ns each\n", things); \
  for (long report = 1; report <= REPORTS; report++) { \
    double start = seconds(CLOCK_MONOTONIC), cpu = seconds(supervisors_cpu); \
    for (long i = 0; i < steps; i++) step; \
    Resident supervisor = resident_mib(getppid()); \
    printf("%12ld %8.0f %12.1f %15.1f %12.1f %12.0f\n", report * made, \
           (seconds(CLOCK_MONOTONIC) - start) * 1e9 / made, resident_mib(getpid()).all, supervisor.all, \
           supervisor.private, (seconds(supervisors_cpu) - cpu) * 1e9 / made); \
    fflush(stdout); \
  } } while (0)
