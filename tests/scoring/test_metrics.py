"""`t.metric` and `.named`."""

from decimal import Decimal

import pytest

from evalyard.expect import includes
from evalyard.model.errors import AuthoringError
from tests.scoring.harness import attempt


async def test_a_metric_takes_any_unit_and_any_assertion_takes_a_name():
    async def test(t):
        await t.send("Hi")
        t.metric("latency", 653, better="lower")
        t.metric("profit", Decimal("-1.5"))
        t.succeeded().named("done").at_least(1).gate()
        await t.require(t.reply, includes("Hello").named("greets"))

    done = await attempt(test)
    assert done.outcome == "passed"
    assert [(one.name, one.named, one.score, one.better) for one in done.assertions] == [
        ("latency", True, 653, "lower"),
        ("profit", True, -1.5, "higher"),
        ("done", True, 1, None),
        ("greets", True, 1, None),
    ]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("ms", float("nan")), "a number"),
        (("ms", 10**400), "a number"),
        (("ms", "653"), "a number"),
        (("ms", None), "a number"),
        ((653, "ms"), "a name"),
        (("cost_usd", 1), "measures that itself"),
        (("ms", 1, "lowr"), "Did you mean 'lower'"),
    ],
)
async def test_a_wrong_argument_is_named(arguments, said):
    async def test(t):
        t.metric(*arguments)

    with pytest.raises(AuthoringError, match=said):
        await attempt(test)
