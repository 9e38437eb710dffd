# In the middle of a CuPy loop, Python collects garbage in a heap of 100 million references.
# expect: host-stall severity=warning
# needs: alone
import gc

import cupy

from harness import take_turn

gc.disable()
words = [[] for _ in range(1000)]
documents = [words * 100 for _ in range(1000)]
take_turn()

x = cupy.zeros(1 << 25, dtype="float32")
for step in range(4000):
    x += 1
    cupy.cuda.Stream.null.synchronize()
    if step == 2500:
        gc.collect()  # <- host
