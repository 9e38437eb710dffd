// Just enough of the driver API to need no toolkit.
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef void *Kernel;

static int (*cuLaunchKernel)(Kernel, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                             unsigned, void *, void **, void **);
static int (*cuCtxSynchronize)(void);
static Kernel wait_for_flag, gather;
static uint64_t data;

#define LAUNCH(kernel, blocks, threads, value) \
  cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, 0, (void *[]){&data, &(uint64_t){value}}, 0)

#define CALL(name, types, ...) (dlsym(driver, name) && !((int(*) types)dlsym(driver, name))(__VA_ARGS__))

// Returns whether there is a GPU that can run the kernels.
static int start_gpu(void) {
  static char ptx[1 << 14];
  FILE *file = fopen("kernels.ptx", "r");
  void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context, *module;
  if (!driver || !file || !fread(ptx, 1, sizeof ptx - 1, file)) return 0;
  int generate_lines = 13;
  void *yes = (void *)1;
  cuLaunchKernel = dlsym(driver, "cuLaunchKernel");
  cuCtxSynchronize = dlsym(driver, "cuCtxSynchronize");
  return CALL("cuInit", (unsigned), 0) &&
         CALL("cuDevicePrimaryCtxRetain", (void **, int), &context, 0) &&
         CALL("cuCtxSetCurrent", (void *), context) &&
         CALL("cuModuleLoadDataEx", (void **, char *, unsigned, int *, void **), &module, ptx, 1,
              &generate_lines, &yes) &&
         CALL("cuModuleGetFunction", (void **, void *, char *), &wait_for_flag, module, "wait_for_flag") &&
         CALL("cuModuleGetFunction", (void **, void *, char *), &gather, module, "gather") &&
         CALL("cuMemAlloc_v2", (uint64_t *, size_t), &data, 1 << 20) &&
         CALL("cuMemsetD8_v2", (uint64_t, unsigned char, size_t), data, 0, 1 << 20);
}
