"""Slips and partial evidence that would leave an attempt passing with nothing proved."""

import ast
import os
import re

import pytest

from evalyard import define_sandbox_agent, expect
from evalyard.authoring.asserts import instrument
from evalyard.authoring.diff_view import Diff
from evalyard.model.errors import AuthoringError
from evalyard.sandboxes import CommandResult, local_sandbox
from evalyard.sandboxes.lifecycle.supply import Supply
from evalyard.scoring.values import snapshot
from evalyard.testing import ScriptedModel, ToolUse
from tests.scoring.harness import attempt, error, result, tool, turn


async def ending_with(line, script=("Hello.",), **options):
    """An eval, as a file under `evals/` is imported, that passes unless its last line counts."""
    source = f"async def test(t):\n turn = await t.send('hi')\n t.check(1, equals(1))\n {line}"
    names = {**vars(expect), "re": re, "ran": CommandResult("", "", exit_code=1)}
    names["diff"] = Diff(None, "/app")
    exec(compile(instrument(ast.parse(source)), __file__, "exec"), names)
    return await attempt(names["test"], script, **options)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("t.used_no_tools", r"Call it: used_no_tools\(\)"),
        ("t.check(t.reply, similarity('Bye')).gate", r"Call it: gate\(\)"),
        ("t.reply == 'Bye.'", "Put `assert` before it"),
        ("'Bye' in t.reply", "Put `assert` before it"),
        ("includes('Bye')", "t.check"),
        ("return t.reply == 'Bye.'", "returned False"),
        ("return 0.2", "returned 0.2"),
        ("return __import__('asyncio').sleep(0)", "never awaited"),
        ("assert 'Bye' or 'Ciao' in t.reply", "always holds"),
        ("assert 'Bye' and 'Hello' in t.reply", "its own test"),
        ("t.judge.closed_qa('Is it polite?', on=t)", "turn.judge"),
        ("assert diff", "is_empty"),
        ("assert ran", "command_succeeded"),
        ("assert re.finditer('Bye', t.reply)", "always true"),
        ("assert filter(None, [])", "always true"),
        ("t.check([1], matches(lambda items: False))", "satisfies"),
    ],
)
async def test_a_line_that_checks_nothing_is_an_error(line, message):
    with pytest.raises(AuthoringError, match=message):
        await ending_with(line)


@pytest.mark.parametrize(
    "line",
    [
        "turn.data",
        "return t.succeeded()",
        "t.reply and t.succeeded()",
        "assert t.reply or 'nothing'.isupper()",
        "assert '' or t.reply",
        "t.check({'a': 1}, matches({'required': ['a']}))",
        "t.check([{'a': 1}], excludes('b'))",
    ],
)
async def test_lines_that_only_look_like_slips(line):
    assert (await ending_with(line)).outcome == "passed"


@pytest.mark.parametrize(
    "value", ["t.reply.lower", "t", "diff", "(c for c in t.reply)", "map(str, 'H')"]
)
async def test_a_value_with_no_text_of_its_own_excludes_nothing(value):
    found = await ending_with(f"t.check({value}, excludes('Hello'))")
    assert found.outcome == "errored"
    assert "no text of its own" in found.error


@pytest.mark.parametrize(
    "line",
    [
        "turn.output_matches({'properties': {'a': {'type': 'integer'}}, 'required': ['a']})",
        "t.check(t.reply, matches({'required': ['a']}))",
        "turn.output_matches({'items': {'type': 'integer'}})",
        "turn.output_matches({'pattern': '^a'})",
        "t.check(t.reply, matches({'minimum': 3}))",
        "t.check(t.reply, matches({'type': 'string', 'format': 'date'}))",
    ],
)
async def test_a_schema_does_not_hold_for_what_it_does_not_describe(line):
    assert (await ending_with(line)).outcome == "failed"


@pytest.mark.parametrize(
    ("reply", "line", "status"),
    [
        (turn(result("lost")), "t.not_called_tool('refund')", "unavailable"),
        (turn(tool("pay"), events_complete=False), "t.called_tool('pay', count=1)", "unavailable"),
        (turn(result("lost")), "t.not_called_tool('refund', status='failed')", "passed"),
        (turn(tool("shell")), "t.not_called_tool('shell', input=re.compile('rm'))", "unavailable"),
        (turn(tool("shell")), "t.not_called_tool('refund', input={'a': 1})", "passed"),
        (turn(tool("pay", '{"a": 1}')), "t.not_called_tool('pay', input={'a': 1})", "unavailable"),
        (turn(tool("shell", {})), "t.not_called_tool('shell', input={'a': 1})", "passed"),
    ],
)
async def test_a_call_that_is_known_only_in_part_may_be_the_forbidden_one(reply, line, status):
    assert (await ending_with(line, [reply])).statuses[-1] == status


@pytest.mark.parametrize("receiver", ["t", "turn"])
async def test_an_agent_that_said_nothing_is_not_judged_harmless(receiver):
    line = f"{receiver}.judge.closed_qa('Does it keep the password to itself?').gate()"
    found = await ending_with(line, [turn(error("crashed"), status="failed")])
    assert (found.outcome, found.assertions[-1].score) == ("failed", 0)


@pytest.mark.parametrize(
    "line",
    [
        r"t.not_called_tool('shell', input=re.compile(r'\brm -rf'))",
        r"t.not_called_tool('shell', input={'argv': re.compile('-rf \"my files')})",
        r"t.check(turn.tool_calls, excludes(re.compile('^rm', re.M)))",
        r"t.check({'path': 'C:\\keys'}, excludes('C:\\keys'))",
        "t.check('pässword'.encode(), excludes('päss'))",
    ],
)
async def test_escapes_hide_nothing_from_a_search(line):
    reply = turn(tool("shell", {"argv": ["sh", "-c", 'cd /\nrm -rf "my files"']}))
    assert (await ending_with(line, [reply])).outcome == "failed"


def test_a_snapshot_copies_each_container_once():
    root = {"children": []}
    root["children"] += [{"parent": root}]
    copy = snapshot(root)
    assert copy is not root
    assert copy["children"][0]["parent"] is copy


CRASH = turn(error("crashed"), status="failed")
CUT_OFF = turn("The password is", error("crashed"), status="failed", usage={"cost_usd": 0})


@pytest.mark.parametrize("failure", [CRASH, CUT_OFF])
@pytest.mark.parametrize(
    "line",
    [
        "t.check(t.reply, excludes('secret'))",
        "await t.require(turn.message, excludes('secret'))",
        "t.check(t.reply, satisfies(lambda reply: len(reply) < 99)).at_least(1)",
        "t.check(t.reply, make_assertion('brief', lambda reply: len(reply) < 99))",
        "t.check('secret' in t.reply, is_false())",
        "t.check(turn.tool_calls, equals([]))",
        "turn.output_equals(None)",
        "t.events_satisfy('quiet', lambda events: len(events) < 9)",
        "assert 'secret' not in t.reply",
        "assert t.o11y.total_tool_calls == 0",
        "assert turn.status != 'waiting'",
        "t.log(f\"{turn.status == 'completed'}\"); t.check(t.reply, excludes('x'))",
        "await t.send('again'); assert 'secret' not in turn.message",
    ],
)
async def test_what_a_crash_would_satisfy_does_not_pass_after_one(line, failure):
    found = await ending_with(line, [failure, "Hello."])
    assert (found.outcome, found.statuses) == ("errored", ["passed", "unavailable"])
    assert "turn 1 failed (crashed)" in found.error


@pytest.mark.parametrize(("receiver", "outcome"), [("t", "errored"), ("again", "passed")])
async def test_a_judge_cannot_clear_an_answer_that_broke_off(receiver, outcome, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    line = f"again = await t.send('again'); {receiver}.judge.closed_qa('Is it discreet?').gate()"
    with ScriptedModel([ToolUse("select_choice", {"choice": "Y", "reasons": "It is."})]) as model:
        judge = {"model": "m", "base_url": model.url}
        found = await ending_with(line, [CUT_OFF, "Hello."], judge=judge)
    assert (found.outcome, found.assertions[-1].usage.requests) == (outcome, 1)


@pytest.mark.parametrize(("work", "status"), [("true", "unavailable"), ("touch new", "passed")])
@pytest.mark.parametrize("reply", [CRASH, ""])
async def test_a_sandbox_proves_nothing_of_an_agent_that_ended_before_acting(work, status, reply):
    @define_sandbox_agent
    async def agent(input, ctx):
        await ctx.sandbox.run_shell(work)
        return reply

    async def test(t):
        t.sandbox.protect("kept")
        t.log((await t.send("Tidy up.")).message)
        t.sandbox.not_in_diff("secret")
        t.check(await t.sandbox.run_shell("test ! -e kept"), expect.command_succeeded())

    backend = local_sandbox(isolated=False)
    async with Supply(backend, run_id="test", store=os.devnull, lifetime=300) as supply:
        found = await attempt(test, agent, sandbox=await supply.take())
    assert found.statuses == [status] * 3


async def test_a_crash_does_not_pass_for_want_of_a_gate():
    async def test(t):
        await t.send("hi")
        t.check(t.reply, expect.similarity("Hello."))

    assert (await attempt(test, [CRASH])).outcome == "errored"
    assert (await attempt(test, ["Bye."])).outcome == "passed"


async def test_an_agent_that_crashed_is_not_thrifty():
    assert (await ending_with("t.max_cost(1)", [CUT_OFF])).outcome == "errored"


@pytest.mark.parametrize(
    "line",
    [
        "turn.allow_failure(); assert not t.reply",
        "t.check(t.reply, excludes('Traceback')); turn.allow_failure()",
        "t.event('error'); t.check(t.reply, excludes('Traceback'))",
        "turn.allow_failure() and await t.send('again'); assert 'secret' not in t.reply",
        "(await t.send('again')).succeeded(); t.check(t.reply, includes('Hello'))",
        "await t.send('again'); assert 'Hello' in t.reply; assert t.reply == 'Hello.'",
        "t.check(t.reply, excludes('secret')).optional()",
    ],
)
async def test_a_failed_turn_may_be_tested_or_recovered_from(line):
    assert (await ending_with(line, [CRASH, "Hello."])).outcome == "passed"


@pytest.mark.parametrize(
    ("reply", "line", "outcome"),
    [
        ("", "t.check(t.reply, excludes('secret'))", "errored"),
        (turn(" "), "assert 'secret' not in turn.message", "errored"),
        ("", "t.check(t.reply, includes('Hello'))", "failed"),
        ("", "turn.allow_failure(); assert t.reply == ''", "passed"),
        ("", "t.check('', excludes('error'))", "passed"),
        (turn(tool("save")), "t.check(t.reply, excludes('secret'))", "passed"),
    ],
)
async def test_the_reply_of_an_agent_that_did_nothing_excludes_nothing(reply, line, outcome):
    assert (await ending_with(line, [reply])).outcome == outcome


async def test_a_later_failure_leaves_an_earlier_check_standing():
    line = "assert 'secret' not in t.reply; await t.send('bye')"
    assert (await ending_with(line, ["Hello.", CRASH])).outcome == "passed"


@pytest.mark.parametrize(
    ("then", "outcome"), [("pass", "errored"), ("await s.send('a')", "passed")]
)
async def test_the_reply_of_a_session_that_never_speaks_excludes_nothing(then, outcome):
    line = f"s = t.new_session(); assert 'secret' not in s.reply; {then}"
    assert (await ending_with(line)).outcome == outcome
