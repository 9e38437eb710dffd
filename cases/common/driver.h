// What the cases on the driver API share.
#pragma once

#include <cuda.h>

#include "harness.h"

// spin(duration) runs for that many nanoseconds.
constexpr char SPIN_PTX[] = R"(
.version 7.0
.target sm_52
.address_size 64
.visible .entry spin(.param .u64 duration) {
  .reg .u64 %end, %now;
  .reg .pred %early;
  ld.param.u64 %end, [duration];
  mov.u64 %now, %globaltimer;
  add.u64 %end, %end, %now;
again:
  mov.u64 %now, %globaltimer;
  setp.lt.u64 %early, %now, %end;
  @%early bra again;
  ret;
})";

// Makes a context on the first GPU, and makes it current.
inline CUcontext new_context() {
  CUdevice device;
  CUcontext context;
  CHECK(cuInit(0));
  CHECK(cuDeviceGet(&device, 0));
#if CUDA_VERSION >= 13000
  CHECK(cuCtxCreate(&context, nullptr, 0, device));
#else
  CHECK(cuCtxCreate(&context, 0, device));
#endif
  return context;
}

inline CUfunction load_spin() {
  CUmodule module;
  CUfunction spin;
  CHECK(cuModuleLoadData(&module, SPIN_PTX));
  CHECK(cuModuleGetFunction(&spin, module, "spin"));
  return spin;
}
