// A library that the program links, and that wraps _exit as sanitizers do.
#include "standin.h"

void _exit(int status) {
  void (*next)(int) = dlsym(RTLD_NEXT, "_exit");
  dprintf(1, "leaving with %d\n", status);
  next(status);
  abort();
}
