"""`evalyard bisect`: runs one eval at the commits that the search asks for."""

import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial

from evalyard.flows.commits.repository import Repository
from evalyard.flows.commits.side import CommitSide
from evalyard.flows.pending import PendingAttempts
from evalyard.flows.reruns import Reruns
from evalyard.flows.run import run_plan
from evalyard.flows.stops import StopCause
from evalyard.flows.strategies.bisect import CONFIDENCE, CommitSearch
from evalyard.flows.strategies.protocol import Evidence, follow
from evalyard.model.against import Bisection, Probe
from evalyard.model.attempt import AttemptResult
from evalyard.project.plan import Plan
from evalyard.reporters.console import Console
from evalyard.results.analysis.statistics import Score
from evalyard.results.analysis.wording import counted

_NOT_LOADED = re.compile(r"raised (ModuleNotFound|Import|Syntax|Indentation)Error")
_KEPT_RUNNING = 4
"""The search returns to a few commits again and again, so their processes stay."""


async def bisect(plan: Plan, good: str, bad: str, console: Console) -> Bisection:
    """Searches for the commit that broke the plan's one eval, and stores that as a run."""
    (experiment,) = plan.experiments
    with closing(Repository(plan.project.root)) as repository:
        commits = repository.commits(repository.resolve(good), repository.resolve(bad))
        begun = Bisection(
            eval_id=experiment.evals[0].id, good=commits[0], bad=commits[-1], reason="unsure"
        )
        console.notice(
            f"Searching {counted(len(commits) - 1, 'commit')} for what broke {begun.eval_id}."
        )
        pending = PendingAttempts(experiment, [], bisection=begun)
        summary = await run_plan(plan, [pending], console, partial(_search, repository, commits))
    return summary.experiments[0].run.bisection or begun


async def _search(repository: Repository, commits: Sequence[str], reruns: Reruns) -> None:
    """Searches `commits`, which run from the good one to the bad one."""
    (eval_id,) = reruns.recorder.evals
    search = CommitSearch(eval_id, commits)
    sides: dict[str, CommitSide] = {}

    async def probe(commit: str, counts: Mapping[str, int]) -> list[tuple[str, Evidence]] | None:
        side = sides.pop(commit, None) or CommitSide(reruns, repository, commit, "probe")
        sides[commit] = side
        for idle in list(sides.values())[:-_KEPT_RUNNING]:
            await idle.close()
        found = await reruns.make(partial(_unless_unloadable, side), counts)
        if side.problem:
            search.skip(commit)
            reruns.services.notice(f"{commit[:8]} is passed over: {side.problem}")
        for _, evidence in found or ():
            reruns.services.log(eval_id, search.attempts, f"{evidence} at {commit[:8]}")
        return found

    try:
        await follow(search, probe)
    finally:
        for side in sides.values():
            await side.close()
    found = _conclude(search, eval_id, commits, sides, repository)
    if (stop := reruns.scheduler.stop) and stop.reason == "budget":  # It cannot be resumed.
        reruns.scheduler.stop = StopCause("budget", "The budget is spent.")
    if reruns.interrupts.happened and found.reason == "unsure":
        found = found.model_copy(update={"reason": "interrupted"})
    reruns.recorder.update(bisection=found)


async def _unless_unloadable(
    side: CommitSide, wanted: Sequence[tuple[str, int]]
) -> list[AttemptResult]:
    """An agent that imports its code on its first turn shows only then that it does not load."""
    results = await side.attempt(wanted)
    for result in results:
        if result.error and _NOT_LOADED.search(result.error):
            side.problem = result.error
            return []
    return results


def _conclude(
    search: CommitSearch,
    eval_id: str,
    commits: Sequence[str],
    sides: Mapping[str, CommitSide],
    repository: Repository,
) -> Bisection:
    probes = []
    for commit in filter(sides.__contains__, commits):
        passes, attempts = search.scores.get(commit, Score(0, 0))
        problem = sides[commit].problem
        if problem is None and commit in search.skipped:
            problem = "Its attempts said nothing about the agent."
        probes.append(Probe(commit=commit, passes=passes, attempts=attempts, problem=problem))
    found = search.conclusion()
    ran = [sides[commit].exposure for commit in search.scores]
    same_code = ran and not any(each.differs and not each.leaked for each in ran)
    result = Bisection(
        eval_id=eval_id,
        good=commits[0],
        bad=commits[-1],
        reason="unsure",
        probability=found.probability,
        attempts=search.attempts,
        suspects=found.suspects,
        rates=found.rates,
        probes=tuple(probes),
    )
    if found.unchanged >= CONFIDENCE:
        reason = "same_code" if same_code else "unchanged"
        return result.model_copy(update={"reason": reason, "suspects": (), "rates": None})
    if found.probability < CONFIDENCE:
        return result
    if len(found.suspects) > 1:
        return result.model_copy(update={"reason": "skipped"})
    (culprit,) = found.suspects
    named = {"commit": culprit, "subject": repository.subject(culprit), "reason": None}
    return result.model_copy(update=named)
