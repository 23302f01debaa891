"""Keeps the real programs from reaching anything but what a test serves on loopback."""

import ctypes
import fcntl
import select
import socket
import socketserver
import struct
import threading
from contextlib import contextmanager, suppress

_CLONE_NEWNET, _SIOCSIFFLAGS, _UP = 0x40000000, 0x8914, 1
_libc = ctypes.CDLL(None)


@contextmanager
def only_loopback(keeping=None):
    """Gives this thread, and whatever it starts, a network of its own, where that is allowed.

    The server on the loopback port `keeping` stays within reach.
    """
    with open("/proc/thread-self/ns/net") as original:
        if _libc.unshare(_CLONE_NEWNET):
            yield
            return
        try:
            with socket.socket() as any_socket:
                fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _UP))
            if keeping is None:
                yield
            else:
                with _relay(keeping, original):
                    yield
        finally:
            _enter(original)


def _enter(network):
    assert _libc.setns(network.fileno(), _CLONE_NEWNET) == 0


@contextmanager
def _relay(port, outside):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            _enter(outside)
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
                other = {server: self.request, self.request: server}
                while True:
                    for end in select.select(list(other), [], [])[0]:
                        if not (chunk := end.recv(2**16)):
                            return
                        other[end].sendall(chunk)

    class Relay(socketserver.ThreadingTCPServer):
        daemon_threads = True
        request_queue_size = 128

    with Relay(("127.0.0.1", port), Handler) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield
        finally:
            relay.shutdown()
