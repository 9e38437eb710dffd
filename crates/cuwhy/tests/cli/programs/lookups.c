// Prints where dlsym finds names in a process that has no driver.
#include "standin.h"

static void look(const char *how, void *handle, const char *name) {
  Dl_info found;
  dlerror();
  void *symbol = dlsym(handle, name);
  const char *error = dlerror() ? "an error" : "no error";
  const char *where = symbol && dladdr(symbol, &found) ? basename(found.dli_fname) : "nothing";
  printf("%s %s: %s, with %s\n", how, name, where, error);
}

int main(void) {
  static const char *names[] = {"cuInit",      "cuLaunchKernel", "cuGetProcAddress_v2", "cuMemAlloc_v2",
                                "cudnnCreate", "cuserid",        "getlogin"};
  for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
    look("default", RTLD_DEFAULT, names[i]);
    look("next", RTLD_NEXT, names[i]);
    look("program", dlopen(NULL, RTLD_NOW), names[i]);
    look("libm", dlopen("libm.so.6", RTLD_NOW), names[i]);
  }
  const char *login = getlogin();
  printf("getlogin: %s\n", login ? login : "nobody");
}
