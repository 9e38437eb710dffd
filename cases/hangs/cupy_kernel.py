# Among hundreds of launches, a CuPy kernel polls a flag that nobody sets.
# expect: kernel-hang kernel=wait_for_flag
# flags: --hang-after 1s --on-hang kill
import cupy

from harness import PATIENCE_SECONDS, say

SOURCE = r"""
extern "C" __global__ void wait_for_flag(volatile int *flag, long long patience) {
  long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (*flag == 0 && now - start < patience);
}
"""
wait_for_flag = cupy.RawKernel(SOURCE, "wait_for_flag")
patience = cupy.int64(PATIENCE_SECONDS * 10**9)
raised, forgotten = cupy.array([1], dtype="int32"), cupy.array([0], dtype="int32")

for _ in range(300):
    wait_for_flag((2,), (64,), (raised, patience))
wait_for_flag((2,), (64,), (forgotten, patience))  # <- host
for _ in range(300):
    wait_for_flag((2,), (64,), (raised, patience))
say("waiting")
print(raised.get())
