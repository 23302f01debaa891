"""The sequential test behind `--confirm`: which evals to rerun, and when to stop."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import log
from typing import Literal

from evalyard.flows.strategies.protocol import HEAD, MAX_EMPTY_ROUNDS, Arm, Evidence
from evalyard.model.run import Findings
from evalyard.model.summary import Verdict
from evalyard.results.analysis.confirm import Past, Tonight, total
from evalyard.results.analysis.significance import drop_p, suite_drop_p
from evalyard.results.analysis.statistics import Score

EVALS_ALPHA = 0.04
"""The chance of a false regression, shared among the evals as if there were at least 20."""
SUITE_ALPHA = 0.01
MIN_SUITE_EVALS = 5
"""Fewer evals than this doing worse is a matter for their own reruns, not a drop of the suite."""
DAMAGED = 0.1
"""An eval that passes at times is flaky once its usual rate fits better than this share of it."""
PLAUSIBLE = 0.02
"""One with no pass tonight is flaky only if its history makes failing every rerun this likely."""
STREAK_ALPHA = 0.005
"""Failures since the last pass that are less likely than this show a break, not flakiness."""
MIN_RERUNS = 2
MAX_RERUNS = 15
MAX_RERUNS_ERRORED = 5
"""An errored eval fails the run anyway; its reruns only decide whether to call it a regression."""
LEAST_RERUNS_UNPROVEN = 5
"""An eval with no pass yet gets `MAX_RERUNS`, less the failures in its history, or this many."""

Finding = Literal["regressed", "flaky", "accepted", "never_passed", "undecided"]


@dataclass
class _Suspect:
    history: Score
    recovered: bool
    score: Score
    max_reruns: int
    reruns: int = 0
    empty_rounds: int = 0

    def finding(self, level: float) -> Finding | None:
        """`None` while another attempt could still decide something."""
        at_worst = self.score.plus(Score(0, self.max_reruns - self.reruns))
        if not self.history.passes:
            if self.score.passes:
                return "flaky"
            if self.reruns >= self.max_reruns:
                return "never_passed"
        elif drop_p(self.history, self.score) <= level:
            if self.reruns >= MIN_RERUNS:
                return "regressed"
        elif self.score.passes:
            if self._fit(1) >= self._fit(DAMAGED) or drop_p(self.history, at_worst) > level:
                return "flaky"
        # The extra pass makes this Laplace's rule of succession, which doubts a short history.
        elif self.recovered and drop_p(self.history.plus(Score(1, 1)), at_worst) >= PLAUSIBLE:
            return "flaky"
        elif self.reruns >= self.max_reruns:
            return "regressed"
        return "undecided" if self.empty_rounds >= MAX_EMPTY_ROUNDS else None

    def _fit(self, share: float) -> float:
        """The log-likelihood of tonight's attempts at this share of the usual rate."""
        rate = share * self.history.plus(Score(1, 2)).rate
        return self.score.passes * log(rate) + self.score.failures * log(1 - rate)


class Inquiry:
    """The strategy that holds each eval's attempts tonight against its history."""

    def __init__(
        self, tonight: Mapping[str, Tonight], pasts: Mapping[str, Past], *, early_exit: bool = False
    ) -> None:
        self._tonight = tonight
        self._pasts = pasts
        self._level = EVALS_ALPHA / max(len(tonight), 20)
        self._found: dict[str, Finding] = {}
        self._suspects: dict[str, _Suspect] = {}
        for eval_id, (verdict, score) in tonight.items():
            if pasts[eval_id].regressed and verdict in ("failed", "errored"):
                self._found[eval_id] = "regressed"
            elif score.failures and not (early_exit and score.passes):
                self._admit(eval_id, verdict, score, pasts[eval_id])

    def _admit(self, eval_id: str, verdict: Verdict, score: Score, past: Past) -> None:
        history = total(past.nights)
        if not history.passes and past.accepted:
            self._found[eval_id] = "accepted"
        elif not history.passes and verdict == "failed":
            most = max(LEAST_RERUNS_UNPROVEN, MAX_RERUNS - history.attempts)
            self._suspects[eval_id] = _Suspect(history, False, score, most)
        elif not history.passes:
            self._found[eval_id] = "never_passed"
        elif score.rate >= history.rate:
            self._found[eval_id] = "flaky"
        else:
            most = MAX_RERUNS_ERRORED if verdict == "errored" else MAX_RERUNS
            self._suspects[eval_id] = _Suspect(history, _recovered(past.nights), score, most)

    def next_round(self) -> dict[Arm, int]:
        """How many more attempts each open eval needs now. Rounds grow, so that there are few."""
        self._settle()
        wanted = {}
        for eval_id, suspect in self._suspects.items():
            suspect.empty_rounds += 1
            left = suspect.max_reruns - suspect.reruns
            wanted[Arm(HEAD, eval_id)] = max(1, min(suspect.score.attempts // 4, left))
        return wanted

    def record(self, arm: Arm, evidence: Evidence) -> None:
        suspect = self._suspects[arm.eval_id]
        suspect.score = suspect.score.plus(Score(int(evidence == "passed"), 1))
        suspect.reruns += 1
        suspect.empty_rounds = 0

    def _settle(self) -> None:
        for eval_id, suspect in list(self._suspects.items()):
            if finding := suspect.finding(self._level):
                self._found[eval_id] = finding
                del self._suspects[eval_id]

    def findings(self) -> Findings:
        """An eval that is still open is undecided, so its failure stands."""
        self._settle()
        found = self._found | dict.fromkeys(self._suspects, "undecided")

        def failing(*kinds: Finding) -> tuple[str, ...]:
            failed = (name for name, now in self._tonight.items() if now.verdict == "failed")
            return tuple(name for name in failed if found.get(name) in kinds)

        others = [
            (self._pasts[name].peers, now.score)
            for name, now in self._tonight.items()
            if found.get(name) != "regressed"
            and self._pasts[name].peers.attempts
            and now.score.attempts
        ]
        worse = sum(now.rate < before.rate for before, now in others)
        return Findings(
            regressed=tuple(name for name in self._tonight if found.get(name) == "regressed"),
            excused=failing("flaky", "accepted"),
            accepted=failing("accepted"),
            never_passed=failing("never_passed"),
            undecided=failing("undecided"),
            suite_dropped=worse >= MIN_SUITE_EVALS and suite_drop_p(others) <= SUITE_ALPHA,
        )


def _recovered(nights: Sequence[Score]) -> bool:
    """Whether a history with passes looks like flakiness, and not like a break on some night.

    It has passed after a failure, and the failures since its last pass are no surprise.
    """
    end = max(i for i, night in enumerate(nights) if night.passes) + 1
    before, since = total(nights[:end]), total(nights[end:])
    return before.failures > 0 and drop_p(before, since) >= STREAK_ALPHA
