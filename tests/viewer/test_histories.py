"""Over random histories, every figure on the overview is `report`'s for the run that it names."""

import os
import random
from datetime import UTC, datetime, timedelta, timezone

import pytest
from lxml import html

from evalyard.results.analysis.summary import summarise
from evalyard.results.analysis.wording import percent
from evalyard.results.store.reader import Results
from evalyard.viewer.rendering import Renderer
from evalyard.viewer.server import Site
from tests.store.samples import attempt, run, save

KINDS = ("plain", "filtered", "cached", "halted", "resumed", "confirmed", "rescored", "replayed")
EXPERIMENTS = ("a/one", "a/two", "b/three", "four")
IDS = [f"q{number}" for number in range(9)]
SEEDS = range(25 if os.environ.get("EVALYARD_TEST_THOROUGH") else 1)


class History:
    """An experiment's runs, each of which starts near midnight in a zone of its own."""

    def __init__(self, store, name, rng):
        self.store, self.name, self.rng = store, name, rng
        self.moment = datetime(2026, 3, 1, 23, 30, tzinfo=UTC)
        self.latest = None

    def add(self, kind):
        rng = self.rng
        self.moment += timedelta(minutes=rng.choice([20, 45, 24 * 60]))
        run_id = f"{self.moment:%Y%m%d-%H%M%S}-{rng.getrandbits(24):06x}"
        ids = rng.sample(IDS, 3) if kind == "filtered" else IDS
        settings = {"agent": "shop", "model": f"m{rng.randrange(99)}", "runs": rng.randint(1, 3)}
        settings["early_exit"] = rng.random() < 0.15
        earlier = self.latest.run_id if self.latest else "r0"
        special = {
            "filtered": {"filtered": True},
            "cached": {"reused": 4},
            "confirmed": {"findings": {"regressed": ids[:1], "excused": ids[1:3]}},
            "rescored": {"rescored_from": earlier},
            "replayed": {"replayed": True},
        }.get(kind, {})
        zone = timezone(timedelta(minutes=rng.choice([-660, 0, 345, 780])))
        started = {"started_at": self.moment.astimezone(zone)}
        record = run(run_id, self.name, eval_ids=ids, settings=settings, **started, **special)
        skill = rng.choice([0, 0.6, 1])
        results = [
            self.attempt(record, name, number, kind, skill)
            for name in ids
            for number in range(settings["runs"])
        ]
        if kind == "confirmed":
            rerun = {"purpose": "confirm", "outcome": "failed", "cost_usd": 5}
            results.append(attempt(ids[0], 3, run_id, self.name, **rerun))
        if kind == "resumed":
            save(self.store, results[:4], record, status="interrupted")
            yield record
            results = results[4:]
        halted = kind == "halted"
        self.latest = record
        save(
            self.store,
            results[: 5 if halted else None],
            record,
            None,
            kind if halted else "completed",
        )
        yield record

    def attempt(self, record, name, number, kind, skill):
        fields = {"outcome": "passed" if self.rng.random() < skill else "failed"}
        if kind == "cached" and name in IDS[:4]:
            fields = {"cached_from": "r0"}
        elif kind == "halted" or self.rng.random() < 0.05:
            fields = {"outcome": "errored", "error": "401", "error_kind": "infra"}
        cost = self.rng.choice([None, 0.01, 0.5])
        return attempt(name, number, record.run_id, self.name, cost_usd=cost, **fields)


def text(element):
    return " ".join(element.text_content().split())


def counts(report):
    known = {**report.verdict_counts, "known failures": report.known_failures}
    return " · ".join(f"{count} {verdict}" for verdict, count in known.items() if count)


def check_row(row, report):
    name, when, rate, evals, errors, cost, change = row
    assert text(name) == f"{report.experiment} shop · {report.run.settings.model}"
    assert datetime.fromisoformat(when.find(".//time").get("datetime")) == report.run.started_at
    expected = "–"
    if report.pass_rate is not None:
        expected = f"{percent(report.pass_rate)} {' – '.join(map(percent, report.ci95))}"
    elif report.pass_at_k:
        [(k, value)] = report.pass_at_k.items()
        expected = f"{percent(value)} pass@{k}"
    assert text(rate) == expected
    assert (text(evals), text(errors)) == (counts(report), str(report.attempts.errored))
    if "cost_usd" in report.scores:
        assert float(text(cost)[1:]) == pytest.approx(report.scores["cost_usd"].value, abs=0.0051)
    else:
        assert text(cost) == "–"
    verdict = report.change.verdict if report.change else "–"
    if verdict != "worse" and (report.regressed or (report.change and report.change.regressed)):
        verdict = "regressed"
    assert text(change).partition(" since ")[0] == verdict


@pytest.mark.parametrize("seed", SEEDS)
def test_every_figure_is_the_reports(store, seed):
    rng = random.Random(seed)
    site = Site(store, Renderer(None))
    histories = [History(store, name, rng) for name in EXPERIMENTS]
    kinds = rng.sample(KINDS, len(KINDS)) + rng.sample(KINDS, len(KINDS))
    for at, kind in enumerate(["plain"] * 3 + kinds):
        for record in histories[at % len(histories)].add(kind):
            page = html.fromstring(site.respond("").body.decode())
            [row] = page.xpath(f"//tbody/tr[normalize-space(th/a) = '{record.experiment}']")
            assert row[1].find("a").get("title") == record.run_id
            with Results(store) as results:
                [report] = summarise(results, record.run_id, record.experiment).experiments
            check_row(row, report)
            concerns = page.xpath(
                f"//*[@id='attention']//li[.//a[contains(@href, '{record.run_id}')]]"
            )
            assert all(counts(report) in text(one) for one in concerns)
            assert concerns or report.ok, kind
