# A host function in Python needs the GIL, and a binding that keeps the GIL waits for its stream.
# expect: callback-hang says="GIL"
# flags: --hang-after 1s --on-hang kill
import ctypes
import signal
import sys

from harness import PATIENCE_SECONDS, say

# Unlike CDLL, PyDLL keeps the GIL during a call.
driver = ctypes.PyDLL("libcuda.so.1")
context, stream = ctypes.c_void_p(), ctypes.c_void_p()
assert driver.cuInit(0) == 0
assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert driver.cuCtxSetCurrent(context) == 0
assert driver.cuStreamCreate(ctypes.byref(stream), 1) == 0


@ctypes.CFUNCTYPE(None, ctypes.c_void_p)
def on_done(_):
    print("done")


signal.alarm(PATIENCE_SECONDS)
sys.setswitchinterval(60)  # So that the function cannot slip in between the next two calls.
say("waiting")
assert driver.cuLaunchHostFunc(stream, on_done, None) == 0
assert driver.cuStreamSynchronize(stream) == 0
