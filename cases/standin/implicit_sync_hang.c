// The host would stop a persistent kernel, but first makes a call that waits for it.
// expect: implicit-sync-hang kernel=serve
// flags: --hang-after 500ms --on-hang kill
// variant: free
// variant: unload
// args: unload
#include "standin.h"

int main(int argc, char **argv) {
  use_device(0);
  CUdeviceptr stop = new_word(), scratch;
  CUmodule unused;
  OK(cuMemAlloc_v2(&scratch, MIB));
  OK(cuModuleLoadData(&unused, fat_binary("unused()", 90)));
  OK(LAUNCH(kernel("serve(ptr) spin $0"), new_stream(), stop));

  say("waiting");
  if (VARIANT("unload")) OK(cuModuleUnload(unused)); // <- host unload
  OK(cuMemFree_v2(scratch));                         // <- host free
  WORD(stop) = 1;
}
