// GPU 0 freezes once, GPU 1 is in exclusive mode, and GPU 2 is nearly full.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int cuInit(unsigned flags) { return 0; }
int cuDeviceGetCount(int *count) { return *count = 3, 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetUuid(char *uuid, int device) { return memset(uuid, device, 16), 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
  return *value = attribute == 20 && device == 1 ? 3 : 0, 0;
}
int cuCtxCreate_v2(void **context, unsigned flags, int device) {
  if (device != 0 || flags != 4) abort();
  return 0;
}
int cuMemGetInfo_v2(size_t *free, size_t *total) { return *free = *total = 7ull << 30, 0; }
int cuModuleLoadData(const char **module, const char *ptx) { return *module = ptx, 0; }
int cuModuleGetFunction(void **function, const char *module, const char *name) {
  return strstr(module, name) ? 0 : 500;
}
int cuLaunchKernel() { return 0; }
int cuCtxSynchronize(void) {
  static int beats;
  if (++beats == 5) usleep(300000);
  return 0;
}
