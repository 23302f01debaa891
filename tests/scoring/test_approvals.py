"""Human in the loop."""

import re

import pytest

from evalyard import Answer, define_agent
from evalyard.model.errors import AuthoringError
from tests.scoring.harness import asks, attempt, result, tool, turn

REFUND = asks("a", prompt="Refund 7?", display="Refund", action="refund", input={"order": 7})
EMAIL = asks("b", ("approve", "later"), prompt="Send mail?", action="email")
ONE, TWO = turn(REFUND, status="waiting"), turn(REFUND, EMAIL, status="waiting")


@pytest.mark.parametrize(("answer", "status"), [("approve", "completed"), ("reject", "rejected")])
async def test_a_call_is_held_and_then_closed_by_the_answer(answer, status):
    @define_agent
    async def careful(input, ctx):
        if (held := ctx.session.take()) is None:
            ctx.session.hold("call")
            return turn(tool("refund", {"order": 7}, "pending", "call"), REFUND, status="waiting")
        approved = input.responses[0].option_id == "approve"
        return turn(result(held, "completed" if approved else "rejected"), "Done.")

    async def test(t):
        (await t.send("Refund me.")).parked()
        t.require_input_request(action="refund", input={"order": 7})
        (await t.respond(answer)).called_tool("refund", input={"order": 7}, status=status)
        t.succeeded(), t.no_failed_actions(), t.called_tool("refund", count=1)

    assert (await attempt(test, careful)).statuses == ["passed"] * 6


@pytest.mark.parametrize(
    ("filters", "complaint"),
    [
        ({"id": "a"}, None),
        ({"prompt": re.compile("^Refund"), "display": "Refund"}, None),
        ({"input": {"order": lambda n: n < 9}}, None),
        ({"option_ids": ["approve", "reject"]}, None),
        ({}, "2 pending requests fit"),
        ({"option_ids": ["approve"]}, "2 pending requests fit"),
        ({"prompt": "Refund"}, "no pending request fits; pending: id='a'"),
        ({"action": "refund", "option_ids": ["later"]}, "no pending request fits"),
    ],
)
async def test_require_input_request_wants_exactly_one(filters, complaint):
    got = []

    async def test(t):
        await t.send("go")
        got.append(t.require_input_request(**filters).id)

    done = await attempt(test, [TWO])
    assert (done.outcome, got) == (("failed", []) if complaint else ("passed", ["a"]))
    assert (complaint or "") in done.assertions[0].detail


async def test_requests_belong_to_their_session_and_a_send_clears_them():
    async def elsewhere(t):
        await t.new_session().send("go")
        t.require_input_request()

    async def cleared(t):
        await t.send("go")
        await t.send("never mind")
        t.require_input_request()

    for test in (elsewhere, cleared):
        done = await attempt(test, [ONE, "Fine."])
        assert (done.outcome, done.assertions[0].detail) == ("failed", "no request is pending")


async def answered(waiting, respond):
    async def test(t):
        requests = [event.request for event in (await t.send("go")).events]
        (await respond(t, *requests)).parked()

    done = await attempt(test, [waiting, ONE])
    assert done.outcome == "passed"
    sent = done.trial.turns[1].input
    return sent.text, [(one.request_id, one.option_id, one.text) for one in sent.responses]


@pytest.mark.parametrize(
    ("waiting", "respond", "text", "responses"),
    [
        (ONE, lambda t, a: t.respond("Approve"), "Approve", [("a", None, "Approve")]),
        (ONE, lambda t, a: t.respond("approve", "x"), "approve\nx", [("a", None, "approve\nx")]),
        (
            ONE,
            lambda t, a: t.respond(Answer(a, text="reject")),
            "reject",
            [("a", None, "reject")],
        ),
        (
            TWO,
            lambda t, a, b: t.respond("reject", "reject"),
            "reject\nreject",
            [("a", "reject", None), ("b", None, "reject")],
        ),
        (
            TWO,
            lambda t, a, b: t.respond(Answer(b, option_id="later")),
            "later",
            [("b", "later", None)],
        ),
        (
            TWO,
            lambda t, a, b: t.respond_all("approve"),
            "approve\napprove",
            [("a", "approve", None), ("b", "approve", None)],
        ),
    ],
)
async def test_answers_pair_with_requests(waiting, respond, text, responses):
    assert await answered(waiting, respond) == (text, responses)


@pytest.mark.parametrize(
    ("waiting", "respond", "message"),
    [
        (ONE, lambda t, a: t.respond(), "at least one answer"),
        (turn(), lambda t: t.respond("yes"), "no request is pending"),
        (turn(), lambda t: t.respond_all("yes"), "no request is pending"),
        (TWO, lambda t, a, b: t.respond("approve"), "1 answer cannot be paired with 2"),
        (TWO, lambda t, a, b: t.respond_all("reject"), "'b' does not offer the option 'reject'"),
        (ONE, lambda t, a: t.respond(Answer(a, option_id="aprove")), "Did you mean 'approve'"),
        (ONE, lambda t, a: t.respond(*[Answer(a, text="x")] * 2), "answered twice"),
        (ONE, lambda t, a: t.respond(Answer(a)), "exactly one of"),
        (ONE, lambda t, a: t.respond(True), "strings or Answer"),
        (turn(asks(None), status="waiting"), lambda t, a: t.respond("approve"), "has no id"),
        (
            ONE,
            lambda t, a: t.respond(Answer(a.model_copy(update={"id": "old"}), text="x")),
            "no longer pending",
        ),
    ],
)
async def test_an_answer_that_cannot_be_given_is_an_authoring_error(waiting, respond, message):
    with pytest.raises(AuthoringError, match=message):
        await answered(waiting, respond)
