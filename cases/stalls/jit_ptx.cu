// In the middle of a frame loop the program loads a plug-in as PTX, which the driver must compile.
// expect: jit-compile severity=warning
// needs: alone
// env: CUDA_CACHE_DISABLE=1
// build: -x c++ -cudart none -lcuda
#include <string>

#include "driver.h"

std::string long_filter() {
  std::string ptx = R"(
.version 7.0
.target sm_52
.address_size 64
.visible .entry filter(.param .u64 pixel) {
  .reg .u64 %pixel;
  .reg .f32 %x;
  ld.param.u64 %pixel, [pixel];
  ld.global.f32 %x, [%pixel];
)";
  for (int i = 0; i < 4000; i++) ptx += "sin.approx.f32 %x, %x; fma.rn.f32 %x, %x, %x, 0.5;\n";
  return ptx + "st.global.f32 [%pixel], %x; ret; }";
}

int main() {
  std::string plugin = long_filter();
  new_context();
  CUfunction spin = load_spin();
  CUmodule module;
  unsigned long long duration = 150 * MICROSECOND;
  void *arguments[] = {&duration};
  for (int frame = 0; frame < 4000; frame++) {
    if (frame == 2500) CHECK(cuModuleLoadData(&module, plugin.c_str()));  // <- host
    CHECK(cuLaunchKernel(spin, 16, 1, 1, 128, 1, 1, 0, 0, arguments, 0));
    CHECK(cuCtxSynchronize());
  }
}
