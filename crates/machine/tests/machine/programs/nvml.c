// GPU 0xab is healthy but hot, 0x02 is nearly full, and 0x03 never answers.
// The temperature's function is left out, as on an old driver.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct { unsigned pid; uint64_t memory; unsigned instances[2]; } Process;
typedef struct { long device; uint64_t type, data; unsigned instances[2]; } Event;
typedef struct { unsigned version; uint64_t total, reserved, free, used; } Memory;

int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetHandleByUUID(const char *uuid, long *device) {
  *device = strtol(uuid + 38, 0, 16);
  return strcmp(uuid, "GPU-abababab-abab-abab-abab-abababababab") && *device > 3 ? 6 : 0;
}
int nvmlDeviceGetUtilizationRates(long device, unsigned *rates) {
  if (device == 3) sleep(30);
  rates[0] = 99;
  return 0;
}
int nvmlDeviceGetClockInfo(long device, int type, unsigned *mhz) { return *mhz = 600, type == 1 ? 0 : 3; }
int nvmlDeviceGetMaxClockInfo(long device, int type, unsigned *mhz) { return *mhz = 1980, type == 1 ? 0 : 3; }
int nvmlDeviceGetCurrentClocksThrottleReasons(long device, uint64_t *reasons) { return *reasons = 0x49, 0; }
int nvmlDeviceGetMemoryInfo_v2(long device, Memory *memory) {
  memory->total = 8ull << 30;
  memory->free = device == 2 ? 100 << 20 : 7ull << 30;
  memory->used = memory->total - memory->free;
  return 0;
}

static int list(unsigned length, const Process *known, unsigned *count, Process *out) {
  int fits = *count >= length;
  if (fits) memcpy(out, known, length * sizeof *known);
  *count = length;
  return fits ? 0 : 7;
}
int nvmlDeviceGetComputeRunningProcesses_v3(long device, unsigned *count, Process *out) {
  return list(2, (Process[]){{getpid(), 4096}, {4194305, -1}}, count, out);
}
int nvmlDeviceGetGraphicsRunningProcesses_v3(long device, unsigned *count, Process *out) {
  return list(1, (Process[]){{4194305, -1}}, count, out);
}

int nvmlEventSetCreate(long **set) { return *set = calloc(1, sizeof **set), 0; }
int nvmlEventSetFree(long *set) { return free(set), 0; }
int nvmlDeviceRegisterEvents(long device, uint64_t types, long *set) { return *set = device, 0; }
int nvmlEventSetWait_v2(long *set, Event *event, unsigned timeout_ms) {
  if (*set != 0xab) return usleep(timeout_ms * 1000), 10;
  *event = (Event){*set, 8, 79};
  return *set = 0;
}
