"""The relay for an image with Python 3.6 or newer. relay.py in the folder above has its lines."""

import itertools
import os
import queue
import socket
import sys
import threading
from contextlib import suppress
from typing import Any

unsent: Any = {}
printing = threading.Lock()


def tell(line: str) -> None:
    with printing:
        print(line, flush=True)


def start(target: Any, *args: Any) -> None:
    threading.Thread(target=target, args=args, daemon=True).start()


def read(id: str, client: socket.socket) -> None:
    with suppress(OSError):
        for data in iter(lambda: client.recv(2**16), b""):
            tell(f"{id} {data.hex()}")
    tell(f"{id} ")


def write(id: str, client: socket.socket) -> None:
    for data in iter(unsent[id].get, b""):
        with suppress(OSError):
            client.sendall(data)
    del unsent[id]
    with client, suppress(OSError):
        client.shutdown(socket.SHUT_RDWR)


def accept(server: socket.socket) -> None:
    for id in map(str, itertools.count(1)):
        client = server.accept()[0]
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        unsent[id] = queue.Queue()
        tell(f"{id} +")
        start(read, id, client)
        start(write, id, client)


def main() -> None:
    server = socket.socket()
    server.bind(("127.0.0.1", int(sys.argv[1])))
    server.listen(1024)
    tell(str(server.getsockname()[1]))
    start(accept, server)
    for line in sys.stdin:
        id, _, data = line.partition(" ")
        if id == "0":
            break
        with suppress(KeyError):
            unsent[id].put(bytes.fromhex(data.strip()))
    os._exit(0)


if __name__ == "__main__":
    main()
