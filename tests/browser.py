"""Headless Chromium, for the viewer and the Prefect UI."""

import os
import shutil
from contextlib import contextmanager
from ctypes.util import find_library
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 60_000
WITHOUT_NETLINK = Path(__file__).with_name("without_netlink.py")
QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


@contextmanager
def chromium():
    """Holds the thread's event loop while it is open, so no async test can run meanwhile."""
    # The headless shell is the same engine, and takes half the CPU time.
    program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    if not program:
        pytest.skip("chromium is not installed")
    expect.set_options(timeout=PATIENCE_MS)
    launcher = WITHOUT_NETLINK if find_library("seccomp") else program
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=launcher, args=QUIET, env=os.environ | {"PROGRAM": program}
        )
