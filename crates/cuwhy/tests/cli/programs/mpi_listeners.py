"""MPI's own threads listen, while the loop waits for a queue or polls for work."""

import ctypes
import queue
import sys
import time

from standin import start_loop

mpi = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
mpi.MPI_Init(None, None)
start_loop()
if sys.argv[1] == "waits":
    queue.Queue().get()
for _ in range(300):
    time.sleep(0.01)
mpi.MPI_Finalize()
