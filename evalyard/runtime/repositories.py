"""Names a git repository the same way in each of its clones."""

import os
import re
import subprocess
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from evalyard.runtime.git import GitError, git

_URL = re.compile(r"[\w+.:-]+://(?:[^/]*@)?(?P<host>\[[^]]*\]|[^/:]*)(?::\d*)?(?P<path>[^?#]*).*")
_SCP = re.compile(r"(?:[^/]*@)?(?P<host>[^/:]+):(?P<path>.*)")
_SAME_PLACE = (
    (r"^(www|ssh|altssh)\.", ""),
    (r"^vs-ssh\.visualstudio\.com/", "dev.azure.com/"),
    (r"^([^.]+)\.visualstudio\.com/(defaultcollection/)?", r"dev.azure.com/\1/"),
    (r"^dev\.azure\.com/v3/", "dev.azure.com/"),
    (r"^(dev\.azure\.com/[^/]+)/_git/([^/]+)$", r"\1/\2/\2"),
    (r"/_git/", "/"),
    (r"^([^/]+)/scm(/[^/]+/[^/]+)$", r"\1\2"),  # Bitbucket Data Center, over https.
)
"""Where a host spells one repository differently for ssh and for https."""


def top_of(folder: Path) -> Path | None:
    """The top of the working tree that this folder is in."""
    return next((top for top in (folder, *folder.parents) if (top / ".git").exists()), None)


def repository_of(top: Path, visited: frozenset[Path] = frozenset()) -> str | None:
    """Its remote, as in `github.com/acme/shop`, or failing that `commit:` and its first commit."""
    url = _remote(top)
    if url and not url.startswith("file://") and (address := address_of(url)):
        return address
    if url:
        source = (top / os.path.expanduser(unquote(url.removeprefix("file://")))).resolve()
        source = source.parent if source.name == ".git" else source
        if not os.path.exists(source / ".git"):
            return str(source).removesuffix(".git")
        if source not in visited:  # A clone of somebody's checkout is of the same repository.
            return repository_of(source, visited | {top})
    if not has_history(top):
        return None
    first = _ask(top, "rev-list", "--max-parents=0", "--first-parent", "HEAD")
    return f"commit:{first}" if first else None


def address_of(url: str) -> str | None:
    """Host and path, with no scheme, credentials or port. It is `None` for a local path."""
    found = _URL.fullmatch(url) or _SCP.fullmatch(url)
    if found is None:
        return None
    host = found["host"] if url.startswith("http") else _ssh_host(found["host"])
    path = unquote(found["path"]).strip("/").removesuffix(".git")
    address = f"{host}/{path}".lower()
    for pattern, replacement in _SAME_PLACE:
        address = re.sub(pattern, replacement, address)
    return address


def has_history(top: Path) -> bool:
    """Whether it is a whole clone, in which a commit that is missing is not the repository's."""
    return _ask(top, "rev-parse", "--is-shallow-repository") == "false"


def known_commits(top: Path, commits: Collection[str]) -> set[str]:
    """Those of these commits that the repository has."""
    hashes = [commit for commit in commits if re.fullmatch(r"[0-9a-f]{40,64}", commit)]
    known = set()
    for start in range(0, len(hashes), 1000):
        batch = hashes[start : start + 1000]
        known.update(_ask(top, "rev-list", "--no-walk", "--ignore-missing", *batch).split())
    return known


def _ask(top: Path, *arguments: str) -> str:
    """What git prints, or nothing. It also answers in CI's checkouts, which another user owns."""
    with suppress(GitError):
        return git(top, f"--git-dir={top / '.git'}", *arguments)
    return ""


def _remote(top: Path) -> str | None:
    lines = _ask(top, "config", "--get-regexp", r"^remote\..*\.url$").splitlines()
    urls = {key: url for key, _, url in (line.partition(" ") for line in reversed(lines))}
    url = urls.get("remote.origin.url") or next(reversed(urls.values()), None)
    # Only a shorthand like `gh:acme/shop` is expanded. Other rewrites lead to a machine's mirror.
    if url and re.match(r"[\w-]+:(?!//)", url):
        return _ask(top, "ls-remote", "--get-url", "--", url) or url
    return url


def _ssh_host(host: str) -> str:
    """The host behind an alias in `~/.ssh/config`, as people with two accounts have."""
    with suppress(OSError, subprocess.SubprocessError):
        config = Path(os.path.expanduser("~/.ssh/config"))
        if host in config.read_text(errors="replace").split():
            command = ["ssh", "-F", str(config), "-G", "--", host]
            settings = subprocess.run(command, capture_output=True, text=True, timeout=5).stdout
            if named := re.search(r"^hostname (\S+\.[a-z]+)$", settings, re.MULTILINE):
                return named[1]
    return host
