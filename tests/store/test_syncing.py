"""What a power cut would leave of a journal."""

import os
import threading

import pytest

from evalyard.results.store.backends import folder
from tests.support import wait_for


def test_lines_are_synced_with_no_further_write_and_not_by_their_writer(tmp_path, monkeypatch):
    log, synced = folder.FileLog(tmp_path / "a.jsonl"), []
    monkeypatch.setattr(folder, "SYNC_DELAY", 0.01)
    monkeypatch.setattr(
        os, "fsync", lambda fd: synced.append((os.fstat(fd).st_size, threading.get_ident()))
    )
    for size in (2, 4):
        log.write(b"a\n")
        wait_for(lambda size=size: size in dict(synced))
    assert threading.get_ident() not in dict(synced).values()
    monkeypatch.setattr(folder, "SYNC_DELAY", 600)
    log.write(b"a\n")
    log.close()
    assert 6 in dict(synced)


def test_a_disk_that_cannot_sync_fails_a_later_write(tmp_path, monkeypatch):
    def fail(fd):
        raise OSError("Input/output error")

    log = folder.FileLog(tmp_path / "a.jsonl")
    monkeypatch.setattr(folder, "SYNC_DELAY", 0.01)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="Input/output"):
        wait_for(lambda: log.write(b"a\n"))
    log.close()
