"""Which earlier runs a run is held against, by their branches and commits."""

from collections.abc import Iterable, Sequence

from evalyard.model.run import RunRecord
from evalyard.runtime.git import Checkout


def on_base(other: RunRecord, run: RunRecord | Checkout) -> bool:
    """Whether `other` ran on the branch that `run` is on or is to be merged into.

    A run made outside git, or before branches were recorded, counts as one of the default branch.
    """
    if other.git_branch is None:
        return other.git_base is None
    return other.git_branch == (run.git_base or other.git_base)


def precedes(other: RunRecord, run: RunRecord | Checkout) -> bool:
    """Whether the earlier run `other` is in the history of `run`."""
    return other.is_history and (other.git_branch == run.git_branch or on_base(other, run))


def previous(run: RunRecord, earlier: Iterable[RunRecord]) -> RunRecord | None:
    """The whole run to compare with, out of `earlier`, which is newest first.

    A branch is held against its base, or a second push would hide what the first one broke. Best
    is the commit where it left the base, since what the base gained later is no loss of its own.
    """
    of_base = own = None
    for other in earlier:
        if not other.is_whole or not precedes(other, run):
            continue
        if not on_base(other, run):
            own = own or other
        elif run.git_base_commit is None or _ran(other, run.git_base_commit):
            return other
        else:
            of_base = of_base or other
    return of_base or own


def best_at(commit: str | None, runs: Sequence[RunRecord]) -> RunRecord:
    """The run that best stands for a git ref: a whole one, of just that commit, and the newest."""
    return max(runs, key=lambda run: (run.is_whole, _ran(run, commit), run.run_id))


def _ran(run: RunRecord, commit: str | None) -> bool:
    return commit is not None and run.git_commit == commit and not run.git_dirty
