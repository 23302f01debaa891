"""No attempt that was appended is lost or doubled, whenever its process is killed."""

import os
import random
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

import duckdb
import pytest

from evalyard.results.store.reader import Results
from evalyard.results.store.schema import TABLES
from evalyard.results.store.writer import Store
from tests.store.samples import full_attempt
from tests.support import REPOSITORY, needs


class Writer:
    """Drives writer.py."""

    def __init__(self, process):
        self.process = process

    def start(self, store, run_id, job, die_at_step=-1):
        print(
            store.location, run_id, job, die_at_step, sep="\t", file=self.process.stdin, flush=True
        )
        return int(self.line())

    def line(self):
        line = self.process.stdout.readline()
        assert line and not line.startswith("error"), line
        return line.strip()

    def rest(self):
        return [line for line in iter(self.line, "ended") if line]

    def run(self, *args, **options):
        self.start(*args, **options)
        return self.rest()


@pytest.fixture
def new_writer():
    with ExitStack() as stack:
        command = [sys.executable, "-m", "tests.store.writer"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        yield lambda: Writer(
            stack.enter_context(subprocess.Popen(command, cwd=REPOSITORY, **pipes))
        )


def check(store, run_id, printed):
    """What was reported is there whole, and plain DuckDB sees no row twice."""
    found = Results(store).attempts(run_id)
    assert found == [full_attempt(number=n, run_id=run_id) for n in range(len(found))]
    assert {int(line) for line in printed if line.isdigit()} <= set(range(len(found)))
    for table in TABLES:
        if files := list(Path(store.location, "results", table).glob(f"{run_id}.*")):
            query = "select count(*) - count(distinct t) from read_parquet(?) t"
            assert duckdb.execute(query, [list(map(str, files))]).fetchall() == [(0,)]
    return len(found)


def test_a_kill_before_each_change_of_a_file_loses_nothing(store, new_writer):
    writer = new_writer()
    for step in count():
        run_id = f"r{step:02}"
        printed = writer.run(store, run_id, 3, die_at_step=step)
        stored = check(store, run_id, printed)
        statuses = [record.status for record in Results(store).runs(run_id=run_id)]
        assert [record.status for record in store.recover()] == [
            s for s in statuses if s == "killed"
        ]
        assert check(store, run_id, printed) == stored
        if statuses == ["completed"]:
            break
    assert step > len(TABLES)
    assert list(Path(store.location, "journal").iterdir()) == []


def test_a_run_killed_at_random_moments_and_resumed_ends_with_each_attempt_once(store, new_writer):
    writer, chance, printed = new_writer(), random.Random(1), []
    for total in range(10, 130, 10):
        pid = writer.start(store, "r1", total)
        if chance.random() < 0.7:
            printed.append(writer.line())
        time.sleep(chance.choice([0, 0.001, 0.15]) * chance.random())
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
        printed += writer.rest()
        stored = check(store, "r1", printed)
    assert writer.run(store, "r1", 130) == [*map(str, range(stored, 130)), "finishing"]
    assert check(store, "r1", printed) == 130


@pytest.mark.slow
def test_a_run_killed_on_s3_is_read_and_resumed_at_once(s3, new_writer):
    store, writer = Store(s3), new_writer()
    printed = writer.run(store, "r1", 5, die_at_step=3)
    assert check(store, "r1", printed) == 5
    assert [record.status for record in Results(store).runs()] == ["killed"]
    assert writer.run(store, "r1", 7) == ["5", "6", "finishing"]
    assert check(store, "r1", []) == 7


@pytest.mark.parametrize("tail", [b'{"at":9,"adds":fa', b"\0\0\0\n", b"\xff\xfe"])
def test_a_torn_last_line_hides_nothing_else(store, new_writer, tail):
    new_writer().run(store, "r1", 3, die_at_step=6)
    [segment] = Path(store.location).glob("journal/*/*.jsonl")
    segment.write_bytes(segment.read_bytes()[:-40] + tail)
    assert check(store, "r1", []) == 2
    store.recover()
    assert check(store, "r1", []) == 2


def test_parallel_runs_and_recoveries_do_not_collide(project, store, new_writer):
    writers = [new_writer() for _ in range(4)]
    for number, writer in enumerate(writers):
        writer.run(store, f"dead{number}", 20, die_at_step=8)
    for number, writer in enumerate(writers):
        writer.start(store, f"new{number}", "recover" if number % 2 else 50)
    while len(Results(store).runs()) < 6:
        query = "select count(*) from attempts where run_id like 'dead%'"
        assert Results(store).execute(query).fetchone() == (80,)
    printed = [line for writer in writers for line in writer.rest()]
    assert sorted(line for line in printed if "dead" in line) == [f"dead{n}" for n in range(4)]
    assert len(project.rows("attempts")) == 180
    assert len(project.rows("runs", rest="where status = 'killed'")) == 4


def test_a_forked_child_does_not_keep_a_dead_run_live(store, new_writer):
    [orphan] = new_writer().run(store, "r1", "orphan")
    try:
        assert [record.run_id for record in store.recover()] == ["r1"]
    finally:
        os.kill(int(orphan), signal.SIGKILL)


FILL_THE_DISK = """
import os, shutil, sys
from evalyard.model.errors import StoreError
from evalyard.results.store.reader import Results
from evalyard.results.store.writer import Store
from tests.store.samples import *

def fails(function, *args):
    try:
        function(*args)
    except StoreError as error:
        print(error)
        return True

disk = sys.argv[1]
store = Store(disk + "/store")
save(store, [full_attempt(run_id="r0")])
with open(disk + "/ballast", "wb") as ballast:
    ballast.write(bytes(500_000))
writer, kept = store.begin(run(), {}), 0
while not fails(writer.append, full_attempt(number=kept)):
    kept += 1
os.truncate(disk + "/ballast", 480_000)
writer.append(attempt(number=kept))
assert fails(writer.finish, ended(run()))
assert fails(store.recover)
expected = [*(full_attempt(number=n) for n in range(kept)), attempt(number=kept)]
assert kept and Results(store).attempts("r1") == expected
assert Results(store).attempts("r0") == [full_attempt(run_id="r0")]
os.remove(disk + "/ballast")
assert store.recover() and Results(store).attempts("r1") == expected
"""


@needs("bwrap")
def test_a_full_disk_gives_a_clear_error_and_loses_nothing(tmp_path):
    small_disk = ["bwrap", "--dev-bind", "/", "/", "--size", "800000", "--tmpfs", tmp_path]
    command = [*small_disk, sys.executable, "-c", FILL_THE_DISK, tmp_path]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    messages = done.stdout.splitlines()
    assert len(messages) == 3
    assert all("No space left on device" in line and str(tmp_path) in line for line in messages)
