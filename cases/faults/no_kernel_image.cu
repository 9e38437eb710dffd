// The binary holds machine code for an older card and no PTX. This needs a card after Turing.
// expect: no-kernel-image says="sm_75"
// build: -gencode arch=compute_75,code=sm_75
// same-as-bare
#include "harness.cuh"

int main() {
  CHECK(cudaSetDevice(0));
  work<<<2, 64>>>(MICROSECOND);  // <- host
  show(cudaGetLastError());
}
