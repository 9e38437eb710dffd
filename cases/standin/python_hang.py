# A Python caller launches a kernel that polls a flag which nobody sets.
# expect: kernel-hang kernel=wait_for_flag
# flags: --hang-after 500ms --on-hang kill
import ctypes

from standin import SHAPE, arguments, cuda, kernel, ok, use_device

use_device(0)
wait = kernel("wait_for_flag(ptr) spin $0")
is_set, never_set = ctypes.c_uint32(1), ctypes.c_uint32(0)
passes = arguments(ctypes.addressof(is_set))
hangs = arguments(ctypes.addressof(never_set))

ok(cuda.cuLaunchKernel(wait, *SHAPE, None, passes, None))
ok(cuda.cuLaunchKernel(wait, *SHAPE, None, hangs, None))  # <- host
ok(cuda.cuLaunchKernel(wait, *SHAPE, None, passes, None))
print("waiting", flush=True)
ok(cuda.cuCtxSynchronize())
