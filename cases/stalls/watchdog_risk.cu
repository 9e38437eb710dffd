// After thousands of short launches one kernel runs for seconds, which a display's GPU would not allow.
// expect: watchdog-risk kernel=work
#include "harness.cuh"

int main() {
  for (int step = 0; step < 2000; step++) work<<<16, 128>>>(10 * MICROSECOND);
  work<<<64, 128>>>(3000 * MILLISECOND);  // <- host
  CHECK(cudaDeviceSynchronize());
}
