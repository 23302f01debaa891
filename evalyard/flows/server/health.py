"""Tells a server that is busy or still starting from one that is frozen."""

import select
from base64 import b64encode
from http.client import HTTPConnection, HTTPException
from typing import Literal

Condition = Literal["ready", "busy", "frozen", "gone"]
FROZEN_AFTER = 5
"""Seconds in which it neither answers nor works."""
_IDLE_CPU = 0.02


def probe(pid: int, port: int, password: str, seconds: int) -> Condition:
    """Its socket listens from the start, so one request waits for as long as it takes."""
    connection = HTTPConnection("127.0.0.1", port, timeout=FROZEN_AFTER)
    token = b64encode(password.encode()).decode()
    try:
        connection.request("GET", "/api/health", headers={"Authorization": f"Basic {token}"})
        answer = select.poll()
        answer.register(connection.sock, select.POLLIN)
        still, used = 0, 0.0
        for _ in range(seconds):
            if answer.poll(1000):
                connection.getresponse().read()
                return "ready"
            working, used = _is_working(pid, used)
            still = 0 if working else still + 1
            if still == FROZEN_AFTER:
                return "frozen"
        return "busy"
    except TimeoutError:  # So many wait to be accepted that there is no room for more.
        return "frozen"
    except (OSError, HTTPException):
        return "gone"
    finally:
        connection.close()


def _is_working(pid: int, used: float) -> tuple[bool, float]:
    """Whether it has used the CPU or waits for it or the disk, and its CPU time so far."""
    import psutil

    try:
        process = psutil.Process(pid)
        now = sum(process.cpu_times()[:2])
        waits = process.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
    except psutil.Error:
        return True, used
    return waits or now - used > _IDLE_CPU, now
