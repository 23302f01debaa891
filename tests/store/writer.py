"""A process to kill: it stores the attempts of one run that are missing, and prints each."""

import os
import sys
import time

from evalyard.results.store.reader import Results
from evalyard.results.store.writer import Store
from tests.store.samples import ended, full_attempt, run


def write(store, run_id, count, report):
    writer = store.begin(run(run_id), {"a.py": "pass"})
    done = Results(store).attempts(run_id, tables=())
    for number in sorted(set(range(count)) - {result.attempt for result in done}):
        writer.append(full_attempt(number=number, run_id=run_id))
        report(number)
    report("finishing")
    writer.finish(ended(run(run_id)))


def die_at_step(store, step):
    """Kills this process just before the store's nth change of a file."""
    steps = iter(range(10**6))

    def fatal(method):
        def call(*args):
            if next(steps) == step:
                os.kill(os.getpid(), 9)
            return method(*args)

        return call

    store.place.publish, store.place.remove = map(fatal, (store.place.publish, store.place.remove))


def serve():
    """Forks a writer for each line of input, which spares each of them the imports."""
    for line in sys.stdin:
        location, run_id, count, step = line.rstrip("\n").split("\t")
        if pid := os.fork():
            os.waitpid(pid, 0)
            print("ended", flush=True)
            continue
        try:
            print(os.getpid(), flush=True)
            store = Store(location)
            die_at_step(store, int(step))
            if count == "recover":
                print(*(record.run_id for record in store.recover()), sep="\n", flush=True)
            elif count == "orphan":
                leave_an_orphan(store, run_id)
            else:
                write(store, run_id, int(count), lambda text: print(text, flush=True))
        except Exception as error:
            print(f"error: {error!r}", flush=True)
        finally:
            os._exit(0)


def leave_an_orphan(store, run_id):
    writer = store.begin(run(run_id), {})
    writer.append(full_attempt(run_id=run_id))
    ready, tell = os.pipe()
    if pid := os.fork():
        os.read(ready, 1)
        print(pid, flush=True)
        os._exit(0)
    os.write(tell, b".")
    time.sleep(60)


if __name__ == "__main__":
    serve()
