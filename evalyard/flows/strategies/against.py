"""`run --against`: which of the evals that failed to run again, on which side, and when to stop.

Each failure first gets one attempt on the base. One that passed there is a suspect, and runs on
both sides in turn. What is left of the allowance goes to a second look at the other failures.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from math import ceil, exp, lgamma, log

from evalyard.flows.strategies.protocol import HEAD, MAX_EMPTY_ROUNDS, Arm, Evidence
from evalyard.model.against import EvalFinding, FindingKind
from evalyard.results.analysis.significance import paired_p
from evalyard.results.analysis.statistics import Score

BASE = "base"
NOTHING = Score(0, 0)

DROPS = (
    (0.97, 0.002, 0.55),
    (0.8, 0.002, 0.35),
    (0.95, 0.3, 0.06),
    (0.6, 0.05, 0.03),
    (0.98, 0.6, 0.01),
)
"""The regressions that are looked for: the rate on the base, the rate here, and a weight."""
PROOF = 230
"""The odds that establish a regression, for each flaky eval. Only those can raise a false alarm."""
ASSUMED_FLAKY = 6
OUTBREAK = 10
OUTBREAK_PROOF = 50
"""Once so many evals have these odds, and far fewer are flaky, chance is no explanation."""
SUSPECT = 1.0
"""At these odds an eval is rerun whatever it costs."""
WORTH_A_LOOK = 0.12
"""At these it is rerun while the allowance lasts."""
ALLOWANCE = 1.43
"""The reruns that may be spent, for each eval of the suite, before only suspects get more."""
LEAST_ALLOWANCE = 60

SUITE_ALPHA = 0.005
MIN_SUITE_EVALS = 5
"""Fewer evals than this doing worse is a matter for their own reruns, not a drop of the suite."""
WIDESPREAD = 0.3
"""When the base passes this share of the failures, reruns come in pairs, to test the suite."""
SUITE_SUSPECT = 0.1
SUITE_ROUNDS = 3
"""While that test's p is under `SUITE_SUSPECT` and undecided, so many rounds of pairs are added."""

MIN_RERUNS = 2
MAX_RERUNS = 15
MAX_RERUNS_ALONE = 6
"""With nothing known of the base, reruns can only show that an eval is flaky."""
MOST_REMEMBERED = 3
"""Stored attempts of the base count for no more than this, so that fresh ones can outvote them."""
CONTROLS = 5
"""A base that passes nothing in this many evals does not work, and shows nothing."""


@dataclass
class _Failure:
    """What is known of one eval that failed here."""

    head: Score
    base: Score
    errored: bool
    """It errored here, so an error on the base is the same failure, and not a bad checkout."""
    reruns: int = 0
    empty_rounds: int = 0
    first_of_pair: bool | None = None
    paired: bool = False
    lead: int = 0
    """The pairs of reruns that only the base passed, less those that only this side passed."""

    @property
    def odds(self) -> float:
        return _odds(self.base, self.head)

    @property
    def suspect(self) -> bool:
        return self.odds >= SUSPECT if self.base.attempts else True

    @property
    def spent(self) -> bool:
        return self.reruns >= MAX_RERUNS

    @property
    def priority(self) -> tuple[bool, float]:
        """An outright break is the worst to miss."""
        return not self.head.passes, self.odds

    def next_sides(self, in_pairs: bool) -> tuple[str, ...]:
        if self.empty_rounds or (in_pairs and self.base.passes):
            return HEAD, BASE
        # This side stays a little ahead, since one pass here is the cheapest way to clear it.
        if self.reruns < min(2 * self.base.passes, self.base.passes + 2):
            return (HEAD,)
        return (HEAD,) if self.base.attempts > self.head.attempts + 2 else (BASE,)


class Against:
    """Finds out which failures are the change's doing.

    Args:
        failed: The planned attempts of each eval that failed.
        passed: The other evals. One of them shows whether the base works at all.
        errored: Those of `failed` whose attempts errored.
        stored: Earlier attempts of the base, by eval id.
        frozen: The base cannot be run, so `stored` is all that will be known of it.
    """

    def __init__(
        self,
        failed: Mapping[str, Score],
        passed: Sequence[str],
        *,
        errored: Sequence[str] = (),
        stored: Mapping[str, Score] | None = None,
        frozen: bool = False,
    ) -> None:
        known = stored or {}
        if not frozen:
            known = {name: _at_most(score, MOST_REMEMBERED) for name, score in known.items()}
        errors = set(errored)
        self._failures = {
            name: _Failure(score, known.get(name, NOTHING), name in errors)
            for name, score in failed.items()
        }
        self._frozen = frozen
        self._suite_rounds = SUITE_ROUNDS
        self._controls = list(passed[:CONTROLS])
        self._tried_on_base: set[str] = set()
        self._base_passed = frozen
        self._allowance = max(LEAST_ALLOWANCE, int(ALLOWANCE * (len(failed) + len(passed))))

    @property
    def base_works(self) -> bool:
        return self._base_passed or len(self._tried_on_base) < CONTROLS

    def next_round(self) -> dict[Arm, int]:
        proof = self._proof()
        passed_on_base = [name for name, one in self._failures.items() if one.base.passes]
        in_pairs = len(passed_on_base) >= max(MIN_SUITE_EVALS, WIDESPREAD * len(self._failures))
        chosen = self._choose(proof)
        if not chosen and self._suite_rounds and SUITE_ALPHA < self._suite_p() <= SUITE_SUSPECT:
            self._suite_rounds -= 1
            chosen = [n for n in passed_on_base if not self._regressed(self._failures[n], proof)]
        wanted = {}
        for name in chosen:
            one = self._failures[name]
            sides = (HEAD,) if self._frozen else one.next_sides(in_pairs)
            one.paired, one.first_of_pair = len(sides) == 2, None
            one.empty_rounds += 1
            wanted.update({Arm(side, name): 1 for side in sides})
        if not wanted and not self._base_passed and self._controls:
            wanted[Arm(BASE, self._controls.pop(0))] = 1
        self._allowance -= len(wanted)
        return wanted

    def _choose(self, proof: float) -> list[str]:
        """Every suspect, and as many of the other open evals as the allowance has room for."""
        still_open = {name: one for name, one in self._failures.items() if self._open(one, proof)}
        suspects = [name for name, one in still_open.items() if one.suspect]
        others = [name for name, one in still_open.items() if not one.suspect]
        others.sort(key=lambda name: still_open[name].priority, reverse=True)
        # A suspect needs about six more attempts, and second looks turn up new suspects.
        room = (self._allowance - 6 * len(suspects)) * 2 // 3
        return suspects + others[: max(room, 0)]

    def record(self, arm: Arm, evidence: Evidence) -> None:
        passed = evidence == "passed"
        if arm.side == BASE:
            self._tried_on_base.add(arm.eval_id)
            self._base_passed |= passed
        one = self._failures.get(arm.eval_id)
        if one is None or (arm.side == BASE and evidence == "errored" and not one.errored):
            return
        if arm.side == BASE:
            one.base = one.base.plus(Score(passed, 1))
        else:
            one.head = one.head.plus(Score(passed, 1))
            one.reruns += 1
        if not one.paired:
            one.empty_rounds = 0
        elif one.first_of_pair is None:
            one.first_of_pair = passed
        else:
            one.empty_rounds = 0
            if passed != one.first_of_pair:
                one.lead += 1 if passed == (arm.side == BASE) else -1

    def findings(self) -> list[EvalFinding]:
        """One for each eval that failed. What is still a suspect is `undecided`."""
        proof = self._proof()
        return [
            EvalFinding(eval_id=name, kind=self._kind(one, proof), base=one.base, head=one.head)
            for name, one in self._failures.items()
        ]

    def suite_dropped(self) -> bool:
        """Whether the base won the other evals' paired reruns more often than chance would."""
        return self._suite_p() <= SUITE_ALPHA

    def _suite_p(self) -> float:
        proof = self._proof()
        leads = [one.lead for one in self._failures.values() if not self._regressed(one, proof)]
        if sum(lead > 0 for lead in leads) < MIN_SUITE_EVALS or sum(leads) <= 0:
            return 1.0
        return paired_p(Counter(map(Fraction, leads))) / 2

    def _proof(self) -> float:
        flaky = sum(one.head.passes > 0 or one.base.mixed for one in self._failures.values())
        broken = sum(one.odds >= OUTBREAK_PROOF for one in self._failures.values())
        if broken >= max(OUTBREAK, 2 * flaky):
            return OUTBREAK_PROOF
        return PROOF * max(flaky, ASSUMED_FLAKY)

    def _regressed(self, one: _Failure, proof: float) -> bool:
        if one.reruns < MIN_RERUNS or not one.base.passes:
            return False
        # A few stored attempts can never reach the proof, and they are all that there is.
        never_passes = one.reruns >= MAX_RERUNS and not one.head.passes
        return one.odds >= proof or (never_passes and (one.odds >= PROOF or not one.base.failures))

    def _open(self, one: _Failure, proof: float) -> bool:
        if one.empty_rounds >= MAX_EMPTY_ROUNDS or one.spent:
            return False
        if self._frozen and not one.base.attempts:
            return not one.head.passes and one.reruns < MAX_RERUNS_ALONE
        if self._frozen and not one.base.passes:
            return False
        return (one.suspect or one.odds >= WORTH_A_LOOK) and not self._regressed(one, proof)

    def _kind(self, one: _Failure, proof: float) -> FindingKind:
        if self._regressed(one, proof):
            return "regressed"
        # Errors on both sides, and no pass, are what a missing key looks like.
        if not one.base.attempts or not self.base_works or (one.errored and not self._base_passed):
            return "flaky" if one.head.passes else "undecided"
        if one.suspect and not one.spent:
            return "undecided"
        return "flaky" if one.head.passes or one.base.passes else "failing_on_both"


@lru_cache(maxsize=4096)
def _odds(base: Score, head: Score) -> float:
    """The Bayes factor of `DROPS` against one unknown rate on both sides, with Jeffreys' prior."""

    def fit(score: Score, rate: float) -> float:
        return score.passes * log(rate) + score.failures * log(1 - rate)

    both = base.plus(head)
    unchanged = lgamma(both.passes + 0.5) + lgamma(both.failures + 0.5) - lgamma(both.attempts + 1)
    unchanged -= 2 * lgamma(0.5)
    ratios = ((fit(base, was) + fit(head, now) - unchanged, weight) for was, now, weight in DROPS)
    return sum(weight * exp(min(ratio, 100)) for ratio, weight in ratios)


def _at_most(score: Score, attempts: int) -> Score:
    """The same rate in fewer attempts. It is rounded up, so that a rare pass is not lost."""
    if score.attempts <= attempts:
        return score
    return Score(ceil(score.rate * attempts), attempts)
