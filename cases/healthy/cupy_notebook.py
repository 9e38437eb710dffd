# CuPy as in a notebook: cells of different work, each compiled on first use, with pauses between.
# expect: quiet
# flags: --hang-after 500ms
import time

import cupy

x = cupy.arange(1 << 16, dtype="int64")
for _ in range(300):
    x += 1
print(x[:3].get())
time.sleep(0.7)

with cupy.cuda.Stream(non_blocking=True):
    for _ in range(300):
        y = x * 3
    print(y[:3].get())
time.sleep(0.3)

del y
cupy.get_default_memory_pool().free_all_blocks()
print(int(x.sum()))
