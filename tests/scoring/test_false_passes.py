"""Slips and partial evidence that would leave an attempt passing with nothing proved."""

import ast
import re

import pytest

from evalyard import expect
from evalyard.authoring.asserts import instrument
from evalyard.authoring.diff_view import Diff
from evalyard.model.errors import AuthoringError
from evalyard.sandboxes.commands import CommandResult
from evalyard.scoring.values import snapshot
from tests.scoring.harness import attempt, error, result, tool, turn


async def ending_with(line, script=("Hello.",)):
    """An eval, as a file under `evals/` is imported, that passes unless its last line counts."""
    source = f"async def test(t):\n turn = await t.send('hi')\n t.check(1, equals(1))\n {line}"
    names = {**vars(expect), "re": re, "ran": CommandResult("", "", exit_code=1)}
    names["diff"] = Diff(None, "/app")
    exec(compile(instrument(ast.parse(source)), __file__, "exec"), names)
    return await attempt(names["test"], script)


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
        "t.check(t.reply, matches({'type': 'string', 'format': 'date'}))",
    ],
)
async def test_a_schema_does_not_hold_for_what_it_does_not_describe(line):
    assert (await ending_with(line)).outcome == "failed"


@pytest.mark.parametrize(
    ("reply", "line", "status"),
    [
        (turn(result("lost")), "t.not_called_tool('refund')", "unavailable"),
        (turn(result("lost")), "t.not_called_tool('refund', status='failed')", "passed"),
        (turn(tool("shell")), "t.not_called_tool('shell', input=re.compile('rm'))", "unavailable"),
        (turn(tool("shell")), "t.not_called_tool('refund', input={'a': 1})", "passed"),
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


def test_a_snapshot_copies_each_container_once():
    root = {"children": []}
    root["children"] += [{"parent": root}]
    copy = snapshot(root)
    assert copy is not root
    assert copy["children"][0]["parent"] is copy
