"""Every call to git on the user's repository, and where a checkout stands in it."""

import json
import os
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from evalyard.model.errors import UsageError

# GitHub, GitLab, Azure Pipelines, Jenkins, Buildkite, CircleCI and Bitbucket.
_BRANCH_VARIABLES = (
    *("GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME"),
    *("SYSTEM_PULLREQUEST_SOURCEBRANCH", "BUILD_SOURCEBRANCH", "CHANGE_BRANCH", "BRANCH_NAME"),
    *("BUILDKITE_BRANCH", "CIRCLE_BRANCH", "BITBUCKET_BRANCH"),
)
_TARGET_VARIABLES = (
    *("GITHUB_BASE_REF", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME", "SYSTEM_PULLREQUEST_TARGETBRANCH"),
    *("CHANGE_TARGET", "BUILDKITE_PULL_REQUEST_BASE_BRANCH", "BITBUCKET_PR_DESTINATION_BRANCH"),
)
REPOSITORY_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_PREFIX",
)
"""Git sets these for its hooks. They would turn a command in any folder on that repository."""
_USUAL_BASES = ("main", "master", "trunk", "develop")


class GitError(UsageError):
    """Git is missing, or refused a command."""


class Checkout(NamedTuple):
    """The fields of a `RunRecord` that come from git."""

    git_commit: str | None = None
    git_branch: str | None = None
    git_base: str | None = None
    git_base_commit: str | None = None
    git_dirty: bool | None = None


class _Ref(NamedTuple):
    """A local or remote branch. `name` has no remote in it."""

    name: str
    commit: str
    checked_out: bool
    remote_default: str


def git(root: Path, *arguments: str, env: Mapping[str, str] | None = None) -> str:
    """What `git *arguments` prints in `root`, with `env` added. Raises `GitError` if it fails."""
    inherited = {k: v for k, v in os.environ.items() if k not in REPOSITORY_VARIABLES}
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=root,
            env={**inherited, "GIT_OPTIONAL_LOCKS": "0", **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        raise GitError(f"git cannot be run: {error}") from None
    if done.returncode:
        raise GitError(f"`git {' '.join(arguments)}` failed: {done.stderr.strip()}")
    return done.stdout.rstrip("\n")


def commit_of(root: Path, ref: str) -> str | None:
    """The commit that a branch, a tag or any other revision names, if it names one."""
    return _answer(root, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")


def checkout_of(root: Path) -> Checkout:
    """What git does not know, as in the detached checkouts of CI, comes from CI's variables."""
    commit = commit_of(root, "HEAD")
    refs = _branches(root) if commit else []
    checked_out = next((ref.name for ref in refs if ref.checked_out), None)
    branch = _variable("EVALYARD_BRANCH") or checked_out or _variable(*_BRANCH_VARIABLES)
    target = _variable(*_TARGET_VARIABLES)
    base = _variable("EVALYARD_BASE_BRANCH") or target or _default_branch(refs, branch)
    if branch is None:
        here = [ref.name for ref in refs if ref.commit == commit and not ref.remote_default]
        branch = base if base in here else next(iter(here), None)
    elif branch == target:
        branch = f"fork/{branch}"  # A pull request from a fork's branch of the same name.
    if commit is None:
        return Checkout(git_branch=branch, git_base=base)
    tips = [ref.commit for ref in refs if ref.name == base]
    forked_at = _answer(root, "merge-base", commit, *tips) if tips and branch != base else None
    dirty = bool(_answer(root, "status", "--porcelain", "--untracked-files=no"))
    return Checkout(commit, branch, base, forked_at, dirty)


def _answer(root: Path, *arguments: str) -> str | None:
    with suppress(GitError):
        return git(root, *arguments)
    return None


def _branches(root: Path) -> list[_Ref]:
    layout = "--format=%(refname)\t%(objectname)\t%(HEAD)\t%(symref:lstrip=3)"
    listed = _answer(root, "for-each-ref", layout, "refs/heads", "refs/remotes") or ""
    refs = []
    for line in filter(None, listed.split("\n")):
        path, commit, mark, default = line.split("\t")
        name = path.split("/", 2 if path.startswith("refs/heads/") else 3)[-1]
        refs.append(_Ref(name, commit, mark == "*", default))
    return refs


def _default_branch(refs: list[_Ref], branch: str | None) -> str | None:
    if named := _variable("CI_DEFAULT_BRANCH") or _github_default():
        return named
    known = {branch, *(ref.name for ref in refs)}
    usual = [name for name in _USUAL_BASES if name in known]
    defaults = [ref.remote_default for ref in refs if ref.remote_default]
    # A clone of a checkout takes whatever branch was checked out there for the remote's default.
    likely = [name for name in defaults if name in usual]
    return next(iter(likely + usual + defaults), None)


def _github_default() -> str | None:
    with suppress(KeyError, TypeError, OSError, ValueError):
        event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
        return str(event["repository"]["default_branch"])
    return None


def _variable(*names: str) -> str | None:
    """The first of these variables that is set, as a branch's name."""
    for name in names:
        if value := os.environ.get(name):
            return value.removeprefix("refs/heads/")
    return None
