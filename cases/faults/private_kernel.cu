// An assert fails in a file's private kernel, which separate compilation gives a name of its own.
// expect: device-assert kernel="check<50>"
// needs: alone
// build: -rdc=true
#include <cassert>

namespace {
template <int Limit> __global__ void check(int index) { assert(index < Limit); }
}

int main() {
  for (int index = 0; index < 99; index++) check<50><<<1, 1>>>(index);  // <- host
  cudaDeviceSynchronize();
}
