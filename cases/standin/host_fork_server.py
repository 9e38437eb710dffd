# A loop's workers come from a fork server, as they do by default from Python 3.14 on.
# flags: --hang-after 2s --on-hang kill
# variant: pool
# args: pool stuck
# expect: host-hang severity=warning says="worker process"
# variant: manager
# args: manager stuck
# expect: host-hang severity=warning says="manager process"
# variant: join
# args: join stuck
# expect: host-hang severity=error says="fork server"
# variant: pool-healthy
# args: pool slow
# expect: quiet
# variant: join-healthy
# args: join slow
# expect: quiet
import multiprocessing
import sys
import time

from standin import say, start_loop


def load(is_stuck):
    time.sleep(20 if is_stuck else 0.3)  # <- host pool manager


def produce(batches, is_stuck):
    load(is_stuck)
    batches.put(None)


def save(results, is_stuck):
    # More than a pipe holds, and nobody reads it yet.
    results.put(bytes(1 << 20 if is_stuck else 1))
    time.sleep(0 if is_stuck else 3)


if __name__ == "__main__":
    how, is_stuck = sys.argv[1], sys.argv[2] == "stuck"
    context = multiprocessing.get_context("forkserver")
    with context.Pool(1) as pool, context.Manager() as manager:
        pool.apply(load, (False,))
        step = start_loop()
        say("waiting")
        if how == "pool":
            for _ in range(10):
                pool.apply(load, (is_stuck,))
        elif how == "manager":
            batches = manager.Queue()
            pool.apply_async(produce, (batches, is_stuck))
            batches.get()
    if how == "join":
        results = context.Queue()
        saver = context.Process(target=save, args=(results, is_stuck))
        saver.start()
        saver.join()  # <- host join
    step()
