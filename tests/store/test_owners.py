"""What a dead owner left is destroyed, so a live one must never be taken for dead."""

import os
import subprocess
import sys

from evalyard.runtime import owners
from evalyard.runtime.owners import liveness, owner


def test_a_process_is_live_until_it_ends_even_if_nobody_waits_for_it():
    script = "from evalyard.runtime.owners import owner; print(owner(), flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:
        name = child.stdout.readline().strip()
        assert liveness(name) == "live"
        child.kill()
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        assert liveness(name) == "dead"
    assert liveness(name) == "dead"


def test_a_machine_of_the_same_name_is_told_from_this_one_before_a_reboot(monkeypatch, tmp_path):
    def owner_at(home, boot):
        monkeypatch.setenv("EVALYARD_HOME", str(tmp_path / home))
        monkeypatch.setattr(owners, "_boot", lambda: boot)
        return owner()

    twin, earlier, now = owner_at("twin", "a"), owner_at("mine", "b"), owner_at("mine", "c")
    assert [liveness(one) for one in (twin, earlier, now)] == ["other host", "dead", "live"]


def test_only_a_start_that_can_be_seen_to_differ_shows_a_reused_number(monkeypatch):
    reused = owner() + "1"
    assert liveness(reused) == "dead"
    monkeypatch.setattr(owners, "_stat", lambda pid: ("", ""))
    assert liveness(reused) == "live"
