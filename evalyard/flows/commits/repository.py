"""Temporary checkouts of the user's repository, which is only ever read.

They belong to a repository of their own that borrows the user's objects. What a shallow clone
lacks is fetched into that one, so not even `kill -9` leaves anything in the user's `.git`.
"""

import os
import re
import shutil
import tempfile
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from evalyard.model.errors import UsageError, did_you_mean
from evalyard.runtime.git import GitError, commit_of, git
from evalyard.runtime.owners import liveness, owner

_PREFIX = "evalyard-checkouts."
# What fetching and checking out need of the user's settings. They are never written to disk.
_SETTINGS = r"^((http|credential|url|remote|lfs|filter)\.|core\.(sshcommand|autocrlf|eol)$)"
_SUBMODULE = "160000"


class Repository:
    """The git repository that a project lies in. `close` removes every checkout of it."""

    def __init__(self, root: Path) -> None:
        try:
            self.top = Path(git(root, "rev-parse", "--show-toplevel")).resolve()
        except GitError as error:
            raise UsageError(f"{root} is not in a git repository: {error}") from None
        _remove_abandoned()
        self.scratch = Path(tempfile.mkdtemp(prefix=f"{_PREFIX}{owner()}.")).resolve()
        self._shallow = self._in_git_folder("shallow").exists()

    def close(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)

    def knows(self, ref: str) -> str | None:
        """The commit that `ref` names here, where `main` may stand for `origin/main`."""
        found = commit_of(self.top, ref)
        if found is None and self._remote:
            return commit_of(self.top, f"{self._remote}/{ref}")
        return found

    def resolve(self, ref: str) -> str:
        """The commit that `ref` names. A partial view of the remote is completed as needed."""
        if found := self.knows(ref):
            return found
        if not self._remote or not self._is_partial():
            names = git(self.top, "for-each-ref", "--format=%(refname:short)").split()
            raise UsageError(f"git knows no commit {ref!r}.{did_you_mean(ref, names)}")
        name, steps = re.split(r"(?=[~^]|$)", ref, maxsplit=1)
        try:
            start = self.knows(name)
            if not start and re.fullmatch("[0-9a-f]{6,39}", name):  # Remotes take only whole ids.
                self._fetch_history()
                start = commit_of(self._own, name)
            if not start:
                self._fetch("--depth=1", name.removeprefix(f"{self._remote}/"))
                start = self._git("rev-parse", "FETCH_HEAD^{commit}")
            if steps:
                self._fetch_history()
            return self._git("rev-parse", "--verify", f"{start}{steps}^{{commit}}")
        except GitError as error:
            raise UsageError(
                f"This clone lacks {ref!r}, and {self._remote} did not give it: {error}"
            ) from None

    def commits(self, good: str, bad: str) -> list[str]:
        """From `good` to `bad`, by first parents, so that a merged branch is one step."""
        listing = ("rev-list", "--first-parent", "--reverse", f"{good}..{bad}")
        if not self._leads_to(good, bad):
            self._fetch_history()
        if good == bad or not self._leads_to(good, bad):
            raise UsageError(f"The good commit {good[:8]} must come before the bad one, {bad[:8]}.")
        return [good, *self._git(*listing).split()]

    def subject(self, commit: str) -> str:
        return self._git("log", "-1", "--no-show-signature", "--format=%s", commit)

    def text_of(self, file: Path, commit: str) -> str | None:
        """What this file of the working tree held at the commit, if it was there."""
        with suppress(GitError, ValueError):
            name = file.resolve().relative_to(self.top).as_posix()
            return self._git("cat-file", "blob", f"{commit}:{name}")
        return None

    def changed_since(self, commit: str) -> list[str]:
        """The files that may differ in the working tree. `git diff` would write to the index."""
        objects = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": str(self._own / "objects")}
        tracked = git(self.top, "diff-index", "--name-only", "-z", commit, "--", env=objects)
        return _names(tracked + git(self.top, "ls-files", "--others", "--exclude-standard", "-z"))

    @cached_property
    def ignored(self) -> list[str]:
        """The files and whole folders of the working tree that git ignores."""
        flags = ("--others", "--ignored", "--exclude-standard", "--directory", "-z")
        return [name.rstrip("/") for name in _names(git(self.top, "ls-files", *flags))]

    def check_out(self, commit: str) -> Path:
        """A new folder with the commit's files, and those of the submodules that are here."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch), self.top.name)
        self._check_out_in(folder, commit)
        return folder

    def _check_out_in(self, folder: Path, commit: str) -> None:
        self._git("worktree", "add", "--quiet", "--detach", str(folder), commit)
        if not (folder / ".gitmodules").exists():
            return
        for line in _names(self._git("ls-tree", "-r", "-z", commit)):
            mode, _, pinned, name = line.split(maxsplit=3)
            if mode == _SUBMODULE and (self.top / name / ".git").exists():
                inner = Repository(self.top / name)
                try:
                    inner._check_out_in(folder / name, inner.resolve(pinned))
                    (folder / name / ".git").unlink()
                finally:
                    inner.close()

    def _leads_to(self, first: str, second: str) -> bool:
        with suppress(GitError):
            return self._git("merge-base", first, second) == first
        return False

    def _is_partial(self) -> bool:
        fetched = self._settings.get(f"remote.{self._remote}.fetch", [])
        return self._shallow or not any("*" in refspec for refspec in fetched)

    def _fetch_history(self) -> None:
        if self._remote and (self._own / "shallow").exists():
            self._fetch("--unshallow", *(self._own / "shallow").read_text().split())

    def _fetch(self, depth: str, *refs: str) -> None:
        self._git("fetch", "--quiet", "--no-tags", depth, "--", str(self._remote), *refs)

    def _git(self, *arguments: str) -> str:
        return git(self._own, *arguments, env=self._environment)

    @cached_property
    def _own(self) -> Path:
        own = self.scratch / "repository.git"
        hashes = f"--object-format={git(self.top, 'rev-parse', '--show-object-format')}"
        git(self.scratch, "init", "--bare", "--template=", hashes, str(own))
        objects = os.fsencode(self._in_git_folder("objects"))
        (own / "objects" / "info" / "alternates").write_bytes(objects + b"\n")
        if self._shallow:
            shutil.copyfile(self._in_git_folder("shallow"), own / "shallow")
        # For an agent that takes its revision from `git describe`.
        if tags := git(self.top, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags"):
            (own / "packed-refs").write_text(tags + "\n", encoding="utf-8")
        return own

    def _in_git_folder(self, name: str) -> Path:
        return self.top / git(self.top, "rev-parse", "--git-path", name)

    @cached_property
    def _settings(self) -> dict[str, list[str]]:
        settings: dict[str, list[str]] = {}
        with suppress(GitError):  # It fails when there is none.
            listing = ("config", "--local", "--includes", "-z", "--get-regexp", _SETTINGS)
            for entry in _names(git(self.top, *listing)):
                key, has_value, value = entry.partition("\n")
                if key.endswith(".url") and value.startswith("."):
                    value = str(self.top / value)
                settings.setdefault(key, []).append(value if has_value else "true")
        return settings

    @cached_property
    def _remote(self) -> str | None:
        remotes = git(self.top, "remote").split()
        return "origin" if "origin" in remotes else next(iter(remotes), None)

    @cached_property
    def _environment(self) -> dict[str, str]:
        pairs = [(key, value) for key, values in self._settings.items() for value in values]
        pairs += [("core.hooksPath", os.devnull), ("gc.auto", "0"), ("maintenance.auto", "false")]
        first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
        variables = {"GIT_CONFIG_COUNT": str(first + len(pairs)), "GIT_TERMINAL_PROMPT": "0"}
        for number, (key, value) in enumerate(pairs, first):
            variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        return variables


def _names(listed: str) -> list[str]:
    return [name for name in listed.split("\0") if name]


def _remove_abandoned() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        if liveness(folder.name.split(".")[1]) == "dead":
            shutil.rmtree(folder, ignore_errors=True)
