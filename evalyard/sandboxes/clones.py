"""A git repository's folder, rebuilt to hold one commit and its ancestors and nothing later."""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from evalyard.model.errors import AuthoringError
from evalyard.runtime.secrets import clip

# No setting of the user's may run a program, change a file's content or reach a server.
_VARIABLES = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_DEFAULT_REF_FORMAT": "files",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_ALLOW_PROTOCOL": "none",
    "GIT_OPTIONAL_LOCKS": "0",
    "LC_ALL": "C",
}
_KEPT_SETTINGS = r"^(user\.(name|email)|core\.(autocrlf|eol))$"


class GitError(AuthoringError):
    """Git is missing, or refused a command."""


def git(git_dir: Path, *args: str, stdin: bytes = b"", check: bool = True) -> bytes:
    """Runs git on this host, on the repository whose `.git` is `git_dir`, and gives its output."""
    try:
        done = subprocess.run(
            ["git", "-c", "core.fsmonitor=", "--git-dir", git_dir, *args],
            input=stdin,
            capture_output=True,
            cwd=git_dir.parent,
            env={"PATH": os.environ.get("PATH", os.defpath), **_VARIABLES},
        )
    except FileNotFoundError:
        raise GitError(f"Reading the repository {git_dir.parent} needs git. Install it.") from None
    if done.returncode and check:
        cause = clip(done.stderr.decode(errors="replace").strip(), 500)
        raise GitError(f"`git {args[0]}` failed: {cause}")
    return done.stdout


def is_repository(git_dir: Path) -> bool:
    """Whether this `.git` is a repository, or a file that leads to one, as a worktree's does."""
    if git_dir.is_dir():
        return (git_dir / "objects").is_dir()
    return git_dir.is_file() and bool(git(git_dir, "rev-parse", "--git-dir", check=False))


def copy_as_checked_out(source: Path, target: Path) -> None:
    """Makes `target` a `.git` with the branch, the index and the past of `source`."""
    head = _text(git(source, "rev-parse", "--quiet", "--verify", "HEAD", check=False))
    branch = _text(git(source, "symbolic-ref", "--quiet", "HEAD", check=False))
    index = git(source, "ls-files", "--stage", "-z")
    # The commit of a submodule is in another repository.
    staged = [entry.split()[1] for entry in index.split(b"\0")[:-1] if entry[:6] != b"160000"]
    copy_history(source, target, head, branch, staged)
    git(target, "update-index", "-z", "--index-info", stdin=index)
    for line in _lines(git(source, "config", "--get-regexp", _KEPT_SETTINGS, check=False)):
        git(target, "config", "--", *line.split(" ", 1), check=False)
    excluded = source.parent / _text(git(source, "rev-parse", "--git-path", "info/exclude"))
    if excluded.is_file():
        (target / "info").mkdir(exist_ok=True)
        (target / "info" / "exclude").write_bytes(excluded.read_bytes())


def copy_history(
    source: Path, target: Path, commit: str, branch: str, objects: list[bytes] | None = None
) -> None:
    """Makes `target` a `.git` whose HEAD is `commit`, on `branch` unless that is empty.

    It gets the commit's ancestors, the branches and tags among them, and `objects`. Remotes, the
    reflog, stashes and hooks stay behind. An empty `commit` stands for a repository with none yet.
    """
    algorithm = _text(git(source, "rev-parse", "--show-object-format"))
    git(target, "init", "--quiet", "--template=", f"--object-format={algorithm}")
    refs = dict(_refs_before(source, commit)) if commit else {}
    if commit and branch:
        refs[branch] = commit
    tips = [name.encode() for name in (commit, *refs.values()) if name]
    if wanted := b"".join(name + b"\n" for name in (*tips, *(objects or ()))):
        options = ("--revs", "--stdout", "--quiet", "--delta-base-offset", "--missing=allow-any")
        pack = git(source, "pack-objects", *options, stdin=wanted)
        git(target, "index-pack", "--stdin", stdin=pack)
    shallow = source.parent / _text(git(source, "rev-parse", "--git-path", "shallow"))
    if commit and shallow.is_file():
        ends = set(_lines(shallow.read_bytes())) & set(_lines(git(source, "rev-list", commit)))
        (target / "shallow").write_text("".join(f"{end}\n" for end in ends))
    packed = "".join(f"{id} {name}\n" for name, id in sorted(refs.items()))
    (target / "packed-refs").write_bytes(os.fsencode(packed))
    (target / "HEAD").write_bytes(os.fsencode(f"ref: {branch}\n" if branch else f"{commit}\n"))


def _refs_before(source: Path, commit: str) -> Iterator[tuple[str, str]]:
    wanted = ("--format=%(refname) %(objectname)", f"--merged={commit}", "refs/heads", "refs/tags")
    for line in _lines(git(source, "for-each-ref", *wanted)):
        name, _, id = line.partition(" ")
        yield name, id


def _text(output: bytes) -> str:
    return os.fsdecode(output).rstrip("\n")


def _lines(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\n")[:-1]
