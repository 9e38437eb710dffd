// A hang in a program that is not linked to the driver, and looks its functions up.
// expect: kernel-hang kernel=wait_for_flag
// flags: --hang-after 500ms --on-hang kill
// build: -Wl,--as-needed -ldl
// variant: dlsym
// args: dlsym
// variant: get_proc_address
// args: first_version
// variant: get_proc_address_v2
// variant: per_thread
// args: per_thread
#include "standin.h"

static void *driver;
static typeof(cuGetProcAddress) *first_version;
static typeof(cuGetProcAddress_v2) *second_version;
static uint64_t flags;

static void *find(const char *name) {
  void *function = NULL;
  if (second_version) OK(second_version(name, &function, 12000, flags, NULL));
  else if (first_version) OK(first_version(name, &function, 11030, flags));
  else function = dlsym(driver, name);
  HOLDS(function);
  return function;
}

#define FOUND(name) ((typeof(name) *)find(#name))

int main(int argc, char **argv) {
  HOLDS(driver = dlopen("libcuda.so.1", RTLD_NOW));
  if (VARIANT("first_version")) first_version = dlsym(driver, "cuGetProcAddress");
  else if (!VARIANT("dlsym")) second_version = dlsym(driver, "cuGetProcAddress_v2");
  // The CUDA runtime looks this function up through itself.
  if (second_version) second_version = find("cuGetProcAddress");
  if (VARIANT("per_thread")) flags = PER_THREAD_DEFAULT_STREAM;

  static uint32_t flag;
  CUcontext context;
  CUmodule module;
  CUfunction wait_for_flag;
  OK(FOUND(cuInit)(0));
  OK(FOUND(cuDevicePrimaryCtxRetain)(&context, 0));
  OK(FOUND(cuCtxSetCurrent)(context));
  OK(FOUND(cuModuleLoadData)(&module, fat_binary("wait_for_flag(ptr) spin $0", 90)));
  OK(FOUND(cuModuleGetFunction)(&wait_for_flag, module, "wait_for_flag"));
  OK(LAUNCH_WITH(FOUND(cuLaunchKernel), wait_for_flag, 4, 256, NULL, (CUdeviceptr)&flag)); // <- host
  say("waiting");
  OK(FOUND(cuStreamSynchronize)(NULL));
}
