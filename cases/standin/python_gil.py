# A Python host function needs the GIL, which the synchronizing thread keeps.
# expect: callback-hang says=GIL
# flags: --hang-after 500ms --on-hang kill
import ctypes
import signal

from standin import SHAPE, arguments, kernel, ok, use_device


def publish(_: int) -> None:
    print("published")


signal.alarm(25)
use_device(0)
reduce = kernel("reduce() run 20000")
callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(publish)
print("waiting", flush=True)

# From here on the GIL is never released.
holding_gil = ctypes.PyDLL("libcuda.so.1")
ok(holding_gil.cuLaunchKernel(reduce, *SHAPE, None, arguments(), None))
ok(holding_gil.cuLaunchHostFunc(None, callback, None))
ok(holding_gil.cuCtxSynchronize())
