"""The bubblewrap command line that shows a sandbox what it needs of this host, and no more."""

import os
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from evalyard.runtime.root import evalyard_home, project_root
from evalyard.sandboxes.protocol import Layout

NOBODY = 65534
LAYOUT = Layout(
    workdir="/workspace",
    home="/home/sandbox",
    has_root=False,
    own_processes=True,
    starts_idle=True,
    nearby=True,
)
SUPERVISOR = "/run/supervisor.py"
_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32", "nix/store")
# Not all of /etc, which can hold the host's variables and logins to package registries.
_SETTINGS = (
    *("alternatives", "ld.so.cache", "localtime", "os-release", "mime.types", "fonts", "java*"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "pki/ca-trust", "pki/tls/certs"),
    *("ca-certificates", "nsswitch.conf", "protocols", "services"),
)


def unprivileged_user() -> int | None:
    """Whom to become. Under root, bubblewrap's own `--uid` would only change a label."""
    return NOBODY if os.geteuid() == 0 else None


def write_identity(folder: Path, network: bool) -> None:
    """Writes the files that give the sandbox's user and host their names."""
    uid, gid = unprivileged_user() or os.getuid(), unprivileged_user() or os.getgid()
    files = {
        "passwd": f"root:x:0:0::/:/bin/sh\nsandbox:x:{uid}:{gid}::{LAYOUT.home}:/bin/bash\n",
        "group": f"root:x:0:\nsandbox:x:{gid}:\n",
        "hosts": "127.0.0.1 localhost sandbox\n",
    }
    for name in ("hosts", "resolv.conf") if network else ():
        if os.path.exists(f"/etc/{name}"):
            files[name] = f"{Path('/etc', name).read_text()}\n{files.get(name, '')}"
    (folder / "etc").mkdir()
    for name, text in files.items():
        (folder / "etc" / name).write_text(text)
        (folder / "etc" / name).chmod(0o644)
    (folder / "etc").chmod(0o755)


def arguments(folder: Path, *, network: bool, mounts: Sequence[Path]) -> list[str]:
    """`folder` holds the sandbox's own `work`, `home`, `tmp` and `etc`."""
    words = ["--unshare-pid", "--as-pid-1", "--unshare-ipc", "--unshare-uts"]
    words += ["--hostname", "sandbox", "--cap-drop", "ALL"]
    if unprivileged_user():
        words += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
    if not network:
        words += ["--unshare-net"]
    words += ["--proc", "/proc", "--dev", "/dev", "--chmod", "1777", "/dev/shm"]
    own = {"work": LAYOUT.workdir, "home": LAYOUT.home, "tmp": LAYOUT.temp, "etc": "/etc"}
    for name, inside in own.items():
        words += [*_parents(Path(inside)), "--bind", str(folder / name), inside]
    words += _host_view(tuple(mounts), (project_root(), Path.home(), evalyard_home()))
    supervisor = str(Path(__file__).with_name("supervisor.py"))
    return [*words, "--dir", "/run", "--ro-bind", supervisor, SUPERVISOR, "--remount-ro", "/etc"]


@cache
def _host_view(mounts: tuple[Path, ...], private: tuple[Path, ...]) -> list[str]:
    """Mounts from the outside in, so that a private folder within a shown one is covered up."""
    words = []
    shown = {*mounts, *_python(private)}
    shown |= {path for pattern in _SETTINGS for path in Path("/etc").glob(pattern) if path.exists()}
    for path in map(Path("/").joinpath, _SYSTEM):
        if path.is_symlink():
            words += ["--symlink", os.readlink(path), str(path)]
        elif path.exists():
            shown.add(path)
    hidden = {path.resolve() for path in private if path.is_dir()} - set(mounts)
    visible: dict[Path, bool] = {}
    for path in sorted(shown | hidden):
        around = next((visible[up] for up in path.parents if up in visible), False)
        visible[path] = path in shown
        if visible[path] and not around:
            words += [*_parents(path), "--ro-bind", str(path), str(path)]
        elif around and not visible[path]:
            words += ["--tmpfs", str(path)]
    return words


def _parents(path: Path) -> list[str]:
    """Left to itself, bubblewrap makes them for the starting user alone."""
    return [word for up in reversed(path.parents[:-1]) for word in ("--dir", str(up))]


def _python(private: Sequence[Path]) -> Iterator[Path]:
    """The running Python and its environment, under each name by which they are reached."""
    prefixes = {Path(sys.prefix), Path(sys.base_prefix)}
    program = Path(sys.executable)
    while program.is_symlink():
        program = Path(os.path.normpath(program.parent / program.readlink()))
        prefixes.add(program.parent.parent)
    for prefix in prefixes | {prefix.resolve() for prefix in prefixes}:
        if prefix == Path("/"):
            continue
        if any(folder.is_relative_to(prefix) for folder in private) or prefix.name == ".local":
            parts = (prefix / name for name in ("bin", "lib", "lib64", "pyvenv.cfg"))
            yield from (part for part in parts if part.exists())
        else:
            yield prefix
