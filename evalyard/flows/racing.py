"""`run --race`: feeds the cells' results to the strategy, and halts those that it drops."""

import asyncio
import math
import re
import sys
from collections import Counter
from collections.abc import Mapping
from statistics import fmean

from evalyard.flows.recorder import ExperimentRecorder
from evalyard.flows.stops import StopCause
from evalyard.flows.strategies.protocol import evidence_of, follow
from evalyard.flows.strategies.race import BROKE_DOWN, Race
from evalyard.flows.sweep import Sweep
from evalyard.model.attempt import AttemptResult
from evalyard.model.errors import did_you_mean
from evalyard.model.evidence import AssertionResult
from evalyard.model.scores import COST, LATENCY, PASS_RATE, TOKENS
from evalyard.model.summary import Tokens
from evalyard.model.usage import sum_known
from evalyard.results.analysis.wording import name_some
from evalyard.results.store.reader import Results
from evalyard.runtime.threads import in_thread

_AHEAD = 2
"""While a round waits for its slowest attempt, this many times `max_concurrency` may start."""
_PATIENCE = 30
"""The race is halted if this many evals pass in some cell and none records the metric."""
_EVALS_AT_ONCE = 1000


class Referee:
    """Judges a race round by round, while the cells' schedulers run a little ahead of it.

    A round is judged only when it is whole, so that quick attempts count no more than slow ones.
    A resumed race is judged again from its start, on the stored results.
    """

    def __init__(self, sweep: Sweep, metric: str) -> None:
        self._sweep = sweep
        self._metric = metric
        self._cells = {
            one.experiment.id: one for one in sweep.recorders if not one.pending.eliminated
        }
        self._race = Race(self._cells, sweep.order * sweep.recorders[0].experiment.settings.runs)
        self._values: dict[tuple[str, str, int], float] = {}
        self._asked: Counter[tuple[str, str]] = Counter()
        self._recorded = False
        self._unmeasured: set[str] = set()
        self._names: dict[str, None] = {}
        self._changed = asyncio.Event()
        sweep.on_leave = self._changed.set
        for recorder in self._cells.values():
            recorder.on_result = self._observe

    async def run(self) -> None:
        """Returns once nothing is left to decide. The last cell standing runs to the end."""
        try:
            for recorder in self._cells.values():
                if recorder.pending.earlier:
                    await in_thread(self._read_stored, recorder)
            await follow(self._race, self._results_of)
            self._halt_the_eliminated()
        except Exception as error:
            self._halt_all(f"The race could not be judged: {error}")
            raise
        finally:
            self._sweep.allow_up_to(sys.maxsize)

    async def _results_of(
        self, cell: str, counts: Mapping[str, int]
    ) -> list[tuple[str, float]] | None:
        """Waits for attempts that the cell's scheduler is making anyway."""
        if not self._recorded and len(self._unmeasured) >= _PATIENCE:
            self._halt_all(self._nothing_to_race_on())
            return None
        self._halt_the_eliminated()
        ahead = math.ceil(_AHEAD * self._sweep.concurrency / len(self._race.running))
        self._sweep.allow_up_to(self._race.asked + ahead)
        unfinished, seat = self._cells[cell].open, self._sweep.seats.get(cell)
        found = []
        for eval_id in Counter(counts).elements():
            number = self._asked[cell, eval_id]
            self._asked[cell, eval_id] += 1
            while seat and not seat.has_left and (eval_id, number) in unfinished:
                self._changed.clear()
                await self._changed.wait()
            if (value := self._values.pop((cell, eval_id, number), None)) is not None:
                found.append((eval_id, value))
        if seat and seat.has_left and (unfinished or seat.scheduler.stop):
            self._race.withdraw(cell)
            return []
        return found

    def _halt_the_eliminated(self) -> None:
        while self._race.eliminated:
            cell, leader = self._race.eliminated.popitem()
            if seat := self._sweep.seats.get(cell):
                message = f"It fell too far behind {leader} in the race."
                seat.scheduler.halt(StopCause("eliminated", message))

    def _halt_all(self, message: str) -> None:
        for seat in self._sweep.seats.values():
            seat.scheduler.halt(StopCause("halted", message))

    def _observe(self, result: AttemptResult) -> None:
        self._note(result)
        self._changed.set()

    def _note(self, result: AttemptResult) -> None:
        value = value_of(result, self._metric)
        if value is not None:
            self._values[result.experiment, result.eval_id, result.attempt] = value
            self._recorded |= value != BROKE_DOWN
        elif not self._recorded and result.outcome == "passed":
            self._unmeasured.add(result.eval_id)
            self._names |= dict.fromkeys(one.name for one in result.assertions if _is_score(one))

    def _read_stored(self, recorder: ExperimentRecorder) -> None:
        run_id, cell, ids = recorder.plan.run_id, recorder.experiment.id, list(recorder.evals)
        tables = ["turns" if self._metric == LATENCY else "assertions"]
        with Results(recorder.result_store, experiment=cell) as results:
            for start in range(0, len(ids), _EVALS_AT_ONCE):
                batch = ids[start : start + _EVALS_AT_ONCE]
                for result in results.attempts(run_id, cell, batch, tables=tables):
                    self._note(result)

    def _nothing_to_race_on(self) -> str:
        names = list(self._names)
        known = {*names, PASS_RATE, COST, TOKENS, LATENCY} - {self._metric}
        hint = did_you_mean(self._metric, known)
        if names and not hint:
            hint = f" Give --race one of these: {name_some(names)}."
        return (
            f"None of the first {_PATIENCE} evals to pass recorded {self._metric!r}.{hint} "
            "If only a few evals record it, select those."
        )


def value_of(result: AttemptResult, metric: str) -> float | None:
    """What an attempt shows, with the sign turned where lower is better. `None` shows nothing."""
    if metric == PASS_RATE:
        return next((float(shown == "passed") for _, shown in evidence_of([result])), None)
    if result.outcome in (None, "skipped") or result.error_kind == "infra":
        return None
    used: float | None
    if metric == COST:
        used = None if result.cost_partial and result.outcome != "errored" else result.cost_usd
    elif metric == TOKENS:
        used = sum_known(getattr(result.usage, name) for name in Tokens.model_fields)
    elif metric == LATENCY:
        used = sum_known(turn.duration_s for turn in result.turns)
    elif scores := _scores(result, metric):
        return fmean(scores)
    else:
        return None if result.outcome == "passed" else BROKE_DOWN
    return None if used is None else -used


def _scores(result: AttemptResult, metric: str) -> list[float]:
    """Assertions that were given one name are one score. Other namesakes are `name #2` and on."""
    scored = [one for one in result.assertions if _is_score(one)]
    chosen = [one for one in scored if one.name == metric and one.named]
    if not chosen:
        numbered = re.fullmatch(r"(.*) #([1-9]\d*)", metric)
        name, number = (numbered[1], int(numbered[2])) if numbered else (metric, 1)
        number -= any(one.name == name and one.named for one in scored)
        chosen = [one for one in scored if one.name == name and not one.named][number - 1 : number]
    return [
        -one.score if one.better == "lower" else one.score
        for one in chosen
        if one.score is not None
    ]


def _is_score(assertion: AssertionResult) -> bool:
    return assertion.named or assertion.severity == "soft"
