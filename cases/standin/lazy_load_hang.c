// The kernel that would release a running one cannot be loaded until that one ends.
// expect: lazy-load-hang kernel=consumer
// flags: --hang-after 500ms --on-hang kill
// variant: launch
// variant: get_function
// args: get_function
#include "standin.h"

int main(int argc, char **argv) {
  use_device(0);
  const char *script = "producer(ptr) add $0";
  CUfunction producer = lazy_kernel(script, 90);
  CUdeviceptr flag = new_word();
  CUstream second = new_stream();
  CUmodule module;
  OK(cuModuleLoadData(&module, fat_binary(script, 90)));
  OK(LAUNCH(lazy_kernel("consumer(ptr) spin $0", 90), new_stream(), flag));

  say("waiting");
  if (VARIANT("get_function")) OK(cuModuleGetFunction(&producer, module, "producer")); // <- host get_function
  OK(LAUNCH(producer, second, flag)); // <- host launch
  OK(cuCtxSynchronize());
}
