// A copy is longer than its buffer, and the driver's log says so.
// expect: api-error says="past the end of its allocation"
#include "standin.h"

int main(void) {
  static char samples[2 * MIB];
  CUdeviceptr buffer;
  use_device(0);
  OK(cuMemAlloc_v2(&buffer, MIB));
  RETURNS(INVALID_VALUE, cuMemcpyHtoD_v2(buffer, samples, sizeof samples)); // <- host
  return 1;
}
