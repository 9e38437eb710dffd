# A loop gets its batches from a multiprocessing worker.
# flags: --hang-after 1s --on-hang kill
# variant: stuck
# args: stuck
# expect: host-hang severity=warning says="worker process"
# variant: killed
# args: killed
# expect: host-hang severity=error says=SIGKILL
# variant: lock-across-fork
# args: lock-across-fork
# expect: host-hang severity=error says=spawn
# variant: pool-stuck
# args: pool stuck
# expect: host-hang severity=warning
# variant: pool-killed
# args: pool killed
# expect: host-hang severity=error says="died with its task"
# variant: socket-pair
# args: pair stuck
# expect: host-hang severity=warning
# variant: manager-stuck
# args: manager stuck
# expect: host-hang severity=warning says="worker process"
# variant: manager-killed
# args: manager killed
# expect: host-hang severity=warning says=SIGKILL
# variant: healthy
# args: slow
# expect: quiet
# variant: pool-healthy
# args: pool slow
# expect: quiet
# variant: pool-computes
# args: pool computes
# expect: quiet
# variant: manager-healthy
# args: manager slow
# expect: quiet
# variant: manager-serves
# args: manager serves
# expect: quiet
import multiprocessing
import os
import select
import signal
import socket
import sys
import threading
import time

from standin import say, start_loop

cache_lock = threading.Lock()
trouble = sys.argv[-1]


def load(index):
    if index == 3:
        say("waiting")
        if trouble == "stuck":
            time.sleep(20)  # <- host stuck pool-stuck socket-pair manager-stuck
        if trouble == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if trouble == "lock-across-fork":
            cache_lock.acquire()  # <- host lock-across-fork
        if trouble == "serves":
            select.select([socket.create_server(("127.0.0.1", 0))], [], [], 3)
        until = time.monotonic() + (3 if trouble == "computes" else 0)
        while time.monotonic() < until:
            pass
    # The GPU rests for longer than --hang-after in all, but batches keep coming.
    time.sleep(0.2 if trouble == "slow" else 0)
    return index


def work(send):
    for index in range(10):
        send(load(index))


step, context = start_loop(), multiprocessing.get_context("fork")
if sys.argv[1] == "pool":
    with context.Pool(2) as pool:
        for index in range(10):
            pool.apply(load, (index,))  # <- host pool-killed
else:
    maker = context.Manager() if sys.argv[1] == "manager" else context
    batches, (ours, theirs) = maker.Queue(), context.Pipe()
    is_pair = sys.argv[1] == "pair"
    send, receive = (theirs.send, ours.recv) if is_pair else (batches.put, batches.get)
    with cache_lock:
        context.Process(target=work, args=(send,), daemon=True).start()
    for _ in range(10):
        receive()  # <- host killed manager-killed
step()
