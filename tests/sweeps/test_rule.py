"""The race's rule, in small seeded versions of `benchmarks/race.py`."""

from benchmarks import race as simulation
from benchmarks.simulation import drive, terminal_bench
from evalyard.flows.strategies.race import BROKE_DOWN, Race
from tests.running.kit import THOROUGH

COURSE = [str(number) for number in range(100)]


def raced(**value_of):
    race = Race(value_of, COURSE)

    def make_attempts(cell, counts):
        values = ((name, value_of[cell](int(name))) for name in counts)
        return [(name, value) for name, value in values if value is not None]

    drive(race, make_attempts)
    return race


def test_it_finds_the_best_of_16_real_agents_for_a_quarter_of_the_attempts(data):
    agents = simulation.rivals(simulation.swe_bench(data))
    found = simulation.simulate(agents, 1000 if THOROUGH else 60, seed=0)
    # Over 60 draws, two standard errors are 5 points of the one figure and 1.5 of the other.
    assert found.within_a_point >= (0.95 if THOROUGH else 0.9)
    assert found.attempts <= (0.25 if THOROUGH else 0.265)


def test_identical_agents_seldom_give_a_clear_winner(data):
    agents = terminal_bench(data)
    for count, draw in ((2, simulation.scores), (8, simulation.passes)):
        assert simulation.simulate(simulation.twins(agents, count), 100, 0, draw=draw).clear <= 0.05


def test_the_runner_up_goes_only_when_it_is_clearly_worse():
    race = raced(best=lambda n: 1.0, close=lambda n: float(n % 20 > 0), far=lambda n: 0.0)
    assert (race.eliminated, race.asked) == ({"far": "best"}, 100)
    race = raced(best=lambda n: 1.0, half=lambda n: float(n % 2))
    assert (race.eliminated, race.asked) == ({"half": "best"}, 20)


def test_missing_evidence_drops_nobody_and_crashing_does_not_pay():
    race = raced(a=lambda n: 0.5, b=lambda n: 0.5, down=lambda n: 1.0 if n == 0 else None)
    assert race.eliminated == {}
    race = raced(steady=lambda n: 0.8, crashes=lambda n: BROKE_DOWN if n % 2 else 0.85)
    assert race.eliminated == {"crashes": "steady"}
