"""Every scoped assertion, on `t`, on a session and on a turn."""

import re

import pytest

from evalyard import Usage
from evalyard.authoring.scoped import Scoped
from tests.scoring.harness import asks, attempt, error, result, subagent, tool, turn

BUSY = turn(
    {"type": "thinking", "text": "secret plan"},
    tool("load_skill", {"skill": "orders"}),
    tool("track", {"order": 1042, "note": "café"}, output="tool output"),
    tool("Bash", {"command": "ls"}, "rejected"),
    tool("track", {"order": 7}, "pending"),
    subagent("scout", url="http://scout.test/a"),
    "It arrives",
    "on Friday.",
    usage=Usage(input_tokens=100, output_tokens=20, cache_read_tokens=5000, cost_usd=0.25),
)
IDLE = turn("Hello.")
WAITING = turn(asks(), status="waiting")
FAILED = turn(error("gave up"), status="failed")
BROKEN_TOOL = turn(tool("track", status="failed"))
BROKEN_SUBAGENT = turn(subagent("scout", "failed"))
UNSURE = [*tool("track", status="pending"), result("c") | {"may_have_failed": True}]
TEXT_ONLY = "Hello."
PASSED, UNAVAILABLE = "passed", "unavailable"

# The reply, the call, and the status or else what the failure says.
CASES = [
    (BUSY, "succeeded()", PASSED),
    (FAILED, "succeeded()", "turn 1 failed: gave up"),
    (WAITING, "succeeded()", "turn 1 is waiting"),
    (WAITING, "parked()", PASSED),
    (BUSY, "parked()", "is not waiting"),
    (FAILED, "parked()", "gave up"),
    (BUSY, "message_includes('arrives\\non')", PASSED),
    (BUSY, "message_includes(re.compile('fri', re.I))", PASSED),
    (BUSY, "message_includes('Fri.ay')", "the agent said"),
    (BUSY, "message_includes('prompt')", "'prompt' is not in"),
    (BUSY, "message_includes('tool output')", "is not in"),
    (BUSY, "message_includes('secret')", "is not in"),
    (WAITING, "message_includes(re.compile('.*'))", "no assistant message"),
    (BUSY, "called_tool('track')", PASSED),
    (BUSY, "called_tool('shell', status='rejected')", PASSED),
    (BUSY, "called_tool('Bash', input=re.compile('ls'))", PASSED),
    (BUSY, "called_tool('track', input={'order': 7}, status='pending')", PASSED),
    (BUSY, "called_tool('track', count=2)", PASSED),
    (BUSY, "called_tool('refund', count=0)", PASSED),
    (BUSY, "called_tool('bash')", "the calls were load_skill(skill='orders'), track("),
    (BUSY, "called_tool('track', input={'order': 8})", "closest was track(order=7)"),
    (BUSY, "called_tool('track', input={'order': 7}, status='completed')", "which is pending"),
    (BUSY, "called_tool('track', count=1)", "2 matching calls"),
    (BUSY, "called_tool('track', count=0)", "a matching call was made"),
    (BUSY, "called_tool('track', input=lambda input: input['note'])", UNAVAILABLE),
    (TEXT_ONLY, "called_tool('track')", "the adapter reported no calls"),
    (TEXT_ONLY, "called_tool('track', count=0)", UNAVAILABLE),
    (BUSY, "not_called_tool('refund')", PASSED),
    (BUSY, "not_called_tool('track', input={'order': 8})", PASSED),
    (BUSY, "not_called_tool('shell', status='completed')", PASSED),
    (BUSY, "not_called_tool('shell')", "Bash(command='ls')"),
    (TEXT_ONLY, "not_called_tool('refund')", UNAVAILABLE),
    (FAILED, "not_called_tool('refund')", UNAVAILABLE),
    (turn(tool("a"), events_complete=None), "not_called_tool('b')", PASSED),
    (turn("Hi.", events_complete=None), "not_called_tool('b')", UNAVAILABLE),
    (turn(tool("a"), events_complete=False), "not_called_tool('b')", UNAVAILABLE),
    (turn(tool("a"), events_complete=False), "not_called_tool('a')", "a matching call"),
    (BUSY, "tool_order(['load_skill', 'shell', 'track'])", PASSED),
    (BUSY, "tool_order(['shell', 'load_skill'])", "no call of load_skill after shell"),
    (BUSY, "tool_order(['shell', 'shell'])", "no call of shell after shell"),
    (IDLE, "used_no_tools()", PASSED),
    (BUSY, "used_no_tools()", "4 tool calls"),
    (turn(result("lost")), "used_no_tools()", "unknown()"),
    (TEXT_ONLY, "used_no_tools()", UNAVAILABLE),
    (BUSY, "max_tool_calls(4)", PASSED),
    (BUSY, "max_tool_calls(3)", "4 tool calls (limit 3)"),
    (TEXT_ONLY, "max_tool_calls(3)", UNAVAILABLE),
    (BUSY, "loaded_skill('orders')", PASSED),
    (BUSY, "loaded_skill('order')", "closest was load_skill(skill='orders')"),
    (BUSY, "called_subagent('scout', status='completed', count=1)", PASSED),
    (BUSY, "called_subagent('scout', remote_url=re.compile('scout.test'))", PASSED),
    (BUSY, "called_subagent('scout', remote_url='http://scout.test')", "at http://scout.test/a"),
    (BUSY, "called_subagent('scout', status='failed')", "which is completed"),
    (BUSY, "called_subagent('track')", "no matching call"),
    (TEXT_ONLY, "called_subagent('scout', count=0)", UNAVAILABLE),
    (BUSY, "no_failed_actions()", PASSED),
    (BROKEN_TOOL, "no_failed_actions()", "1 call failed"),
    (BROKEN_SUBAGENT, "no_failed_actions()", "scout()"),
    (TEXT_ONLY, "no_failed_actions()", UNAVAILABLE),
    (turn(UNSURE), "no_failed_actions()", UNAVAILABLE),
    (turn(UNSURE, tool("pay", status="failed")), "no_failed_actions()", "1 call failed"),
    (turn(UNSURE), "called_tool('track')", PASSED),
    (turn(UNSURE), "called_tool('track', status='completed')", UNAVAILABLE),
    (turn(UNSURE), "called_tool('track', status='failed')", UNAVAILABLE),
    (turn(UNSURE), "called_tool('track', status='pending')", "which is completed"),
    (turn(UNSURE), "not_called_tool('track', status='failed')", UNAVAILABLE),
    (turn(UNSURE), "not_called_tool('pay', status='failed')", PASSED),
    (turn(UNSURE, tool("track")), "called_tool('track', status='completed')", PASSED),
    (turn(UNSURE, tool("track")), "called_tool('track', status='completed', count=1)", UNAVAILABLE),
    (BUSY, "event('thinking')", PASSED),
    (BUSY, "event('action.called', count=4)", PASSED),
    (BUSY, "event('action.result', count=4)", "3 action.result events"),
    (BUSY, "event('error')", "0 error events"),
    (TEXT_ONLY, "event('error', count=0)", UNAVAILABLE),
    (BUSY, "not_event('error')", PASSED),
    (FAILED, "not_event('error')", "1 error event"),
    (TEXT_ONLY, "not_event('error')", UNAVAILABLE),
    (BUSY, "event_order(['thinking', 'subagent.called', 'message'])", PASSED),
    (BUSY, "event_order(['action.called', 'thinking'])", "no thinking after action.called"),
    (BUSY, "events_satisfy('last', lambda events: events[-1].text)", PASSED),
    (BUSY, "events_satisfy('none', lambda events: not events)", "the predicate is false"),
    (BUSY, "events_satisfy('lazy', lambda events: (False for _ in events))", UNAVAILABLE),
    (BUSY, "max_tokens(120)", PASSED),
    (BUSY, "max_tokens(119)", "used 120 tokens"),
    (turn(usage=Usage(input_tokens=9)), "max_tokens(8)", "used 9 tokens"),
    (turn(usage=Usage(input_tokens=9)), "max_tokens(99)", UNAVAILABLE),
    (IDLE, "max_tokens(99)", UNAVAILABLE),
    (BUSY, "max_cost(0.25)", PASSED),
    (BUSY, "max_cost(0.2)", "cost $0.25"),
    (IDLE, "max_cost(99)", UNAVAILABLE),
]


def test_the_table_has_every_assertion_passing_and_failing():
    names = {name for name, it in vars(Scoped).items() if callable(it) and name[0] != "_"}
    by_name = [(call.partition("(")[0], wanted) for _, call, wanted in CASES]
    assert {name for name, wanted in by_name if wanted == PASSED} == names
    assert {name for name, wanted in by_name if wanted not in (PASSED, UNAVAILABLE)} == names


@pytest.mark.parametrize("receiver", ["t", "session", "turn"])
@pytest.mark.parametrize(("reply", "call", "wanted"), CASES, ids=[case[1] for case in CASES])
async def test_assertion(receiver, reply, call, wanted):
    async def test(t):
        session = t.new_session()
        eval(
            f"{receiver}.{call}",
            {"re": re, "t": t, "session": session, "turn": await session.send("prompt")},
        )

    done = await attempt(test, [reply])
    [found] = done.assertions
    assert found.severity == "gate"
    if wanted == PASSED:
        assert (done.outcome, found.status, found.score) == ("passed", "passed", 1)
    elif wanted == UNAVAILABLE:
        assert (done.outcome, found.status, found.score) == ("errored", "unavailable", None)
    else:
        assert (done.outcome, found.status, found.score) == ("failed", "failed", 0)
        assert wanted in found.detail


@pytest.mark.parametrize("call", sorted({call for _, call, wanted in CASES if wanted == PASSED}))
async def test_nothing_passes_without_a_turn(call):
    async def test(t):
        eval(f"t.{call}", {"re": re, "t": t})

    assert (await attempt(test)).statuses != ["passed"]


async def test_each_receiver_sees_its_own_evidence():
    async def test(t):
        other = t.new_session()
        t.called_tool("b")  # Graded after the test, over every session.
        other.called_tool("b")  # Graded as it stands.
        first = await t.send("a")
        await other.send("b")
        other.called_tool("b")
        other.called_tool("a")
        first.called_tool("b")
        t.tool_order(["a", "b"])

    done = await attempt(test, {"a": turn(tool("a")), "b": turn(tool("b"))})
    assert done.statuses == ["passed", "failed", "passed", "failed", "failed", "passed"]


async def test_an_action_in_a_later_turn_shows_that_the_adapter_reports_them():
    async def test(t):
        (await t.send("1")).used_no_tools()
        await t.send("2")

    script = [turn("Hi.", events_complete=None), turn(tool("a"), events_complete=None)]
    assert (await attempt(test, script)).statuses == ["passed"]


async def test_a_limit_fails_on_the_known_part_and_is_otherwise_unavailable():
    async def test(t):
        await t.send("1")
        await t.send("2")
        t.max_tokens(100), t.max_tokens(500), t.max_cost(0.1), t.max_cost(1)

    done = await attempt(test, [BUSY, IDLE])
    assert done.statuses == ["failed", "unavailable"] * 2
    assert (done.cost_usd, done.trial.cost_partial) == (0.25, True)


async def test_a_result_closes_the_latest_open_call_of_its_session():
    async def test(t):
        await t.send("open")
        stray = await t.new_session().send("close")
        closing = await t.send("close")
        assert [(call.name, call.status) for call in stray.tool_calls] == [("unknown", "failed")]
        closing.called_tool("second", input={"n": 2}, status="failed")
        t.called_tool("first", status="pending")

    opening = turn(tool("first", None, "pending"), "Again.", tool("second", {"n": 2}, "pending"))
    done = await attempt(test, {"open": opening, "close": turn(result("c", "failed"))})
    assert done.statuses == ["passed", "passed"]


async def test_a_turn_checks_its_structured_output():
    async def test(t):
        reply = await t.send("go")
        reply.output_equals({"n": 1.0}), reply.output_equals({"n": True})
        reply.output_matches(dict[str, int]), reply.output_matches({"required": ["m"]})

    assert (await attempt(test, [turn(data={"n": 1})])).statuses == ["passed", "failed"] * 2
