# The launch comes through code that a library generated, as torch.compile's launchers are.
# expect: illegal-address kernel=fused
# variant: string
# args: <string>
# variant: cached
# args: /cache/x4/cx4noltcrfjquiwhyo6iuwfbtiq4s4cq52olvyvtssptdlojn5km.py
import sys

from standin import SHAPE, arguments, cuda, kernel, use_device

use_device(0)
scope = {"cuda": cuda, "call": (kernel("fused(u32) fault $0"), *SHAPE, None, arguments(700), None)}
launcher = eval(compile("lambda: cuda.cuLaunchKernel(*call)", sys.argv[1], "eval"), scope)
launcher()  # <- host
assert cuda.cuCtxSynchronize() == 700
