"""The first process of a local sandbox: it starts each command that the host asks for.

A request with no command asks for a listening socket.

It is run as a script, with a socket to the host as its standard input. When that closes, for
whatever reason, it ends the commands and exits. Every attempt waits for it to start, so it
imports only what is built in.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket as socket
import marshal
import os
import select
import sys

_RESET = (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGPIPE, signal.SIGXFSZ)


class Supervisor:
    def __init__(self) -> None:
        self.host = socket.socket(fileno=0)
        self.reports: dict[int, int] = {}
        """For each running command, the pipe that is waiting for its exit code."""
        self.groups: set[int] = set()

    def serve(self) -> None:
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        # With no handler, the first process of a namespace cannot be signalled from inside it.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        self.host.send(b"!")
        while True:
            ready, _, _ = select.select([0, woken], [], [])
            if woken in ready:
                os.read(woken, 4096)
                self.reap()
            if 0 in ready and not self.start():
                return

    def start(self) -> bool:
        """Starts the next command. False when the host has gone."""
        header, rights, _, _ = self.host.recvmsg(4, socket.CMSG_SPACE(16))
        if not header:
            return False
        *streams, report = memoryview(rights[0][2]).cast("i")
        argv, env = marshal.loads(self.host.recv(int.from_bytes(header), socket.MSG_WAITALL))
        if not argv:
            hand_over_listener(report, int(env["port"]))
            return True
        for fd in (*streams, report):
            os.set_inheritable(fd, False)
        actions = [(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(streams)]
        try:
            pid = os.posix_spawn(
                argv[0], argv, env, file_actions=actions, setpgroup=0, setsigdef=_RESET
            )
            self.reports[pid] = report
            self.groups.add(pid)
        except OSError as error:
            tell(streams[2], f"{error.strerror}\n")
            tell(report, "126")
            os.close(report)
        for fd in streams:
            os.close(fd)
        return True

    def reap(self) -> None:
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if (report := self.reports.pop(ended[0], None)) is not None:
                    code = os.waitstatus_to_exitcode(ended[1])
                    tell(report, str(code if code >= 0 else 128 - code))
                    os.close(report)
        except ChildProcessError:
            pass
        # An empty group is forgotten, since its number may be given to a stranger.
        self.groups = {group for group in self.groups if signal_group(group, 0)}


def hand_over_listener(fd: int, port: int) -> None:
    """Sends the host a socket that listens on the sandbox's loopback."""
    host, listener = socket.socket(fileno=fd), socket.socket()
    try:
        listener.bind(("127.0.0.1", port))
        listener.listen(1024)
        rights = listener.fileno().to_bytes(4, sys.byteorder)
        host.sendmsg([b"!"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, rights)])
    except OSError as error:
        tell(fd, str(error.strerror))
    listener.close()
    host.close()


def tell(fd: int, text: str) -> None:
    try:  # noqa: SIM105
        os.write(fd, text.encode())
    except BrokenPipeError:
        pass


def signal_group(group: int, number: int) -> bool:
    try:
        os.killpg(group, number)
    except OSError:
        return False
    return True


def main(user: int | None = None) -> None:
    if user is not None:
        os.setgroups([])
        os.setgid(user)
        os.setuid(user)
    os.umask(0o022)
    supervisor = Supervisor()
    try:
        supervisor.serve()
    finally:
        for group in supervisor.groups:
            signal_group(group, signal.SIGKILL)
    os._exit(0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
