// Another tool's preloaded library. It wraps one driver call and one of libc's.
#include "standin.h"

static int launches;

int cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                   unsigned bz, unsigned shared, CUstream stream, void **arguments, void **extra) {
  LaunchKernel *next = dlsym(RTLD_NEXT, "cuLaunchKernel");
  HOLDS(next && ++launches < 1000);
  return next(function, gx, gy, gz, bx, by, bz, shared, stream, arguments, extra);
}

// Says which library comes after this one.
char *getlogin(void) {
  Dl_info next;
  HOLDS(dladdr(dlsym(RTLD_NEXT, "getlogin"), &next));
  return basename(next.dli_fname);
}

__attribute__((destructor)) static void report(void) {
  if (launches) printf("the interposer saw %d launches\n", launches);
}
