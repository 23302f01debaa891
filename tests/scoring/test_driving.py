"""Sessions, turns, and how a test ends."""

import asyncio

import pytest

from evalyard import Turn, Usage, define_agent
from evalyard.adapters import simulated_user
from evalyard.authoring.runner import AdapterFailure, TurnFailed
from evalyard.expect import equals, includes, make_assertion, similarity
from evalyard.model.usage import Price
from tests.scoring.harness import attempt, error, tool, turn


@define_agent
async def remembering(input, ctx):
    ctx.session.capture("")
    ctx.session.capture(f"id-{input.text}")
    history = ctx.session.history()
    seen = history.get()
    await asyncio.sleep(0)
    history.commit([*seen, input.text])
    return "+".join(history.get())


async def test_sessions_are_independent_and_their_sends_serial():
    async def test(t):
        other = t.new_session()
        await asyncio.gather(t.send("a"), other.send("x"), t.send("b"))
        t.check([t.reply, other.reply], equals(["a+b", "x"]))
        t.check([t.session_id, other.session_id], equals(["id-a", "id-x"]))
        t.check([event.text for event in t.events], equals(["a", "a", "b", "a+b"]))

    assert (await attempt(test, remembering)).statuses == ["passed"] * 3


async def test_a_reply_is_the_latest_turns_and_an_echo_is_dropped():
    async def test(t):
        first = await t.send("hi")
        t.check((first.message, len(first.events), len(t.events)), equals(("One.", 2, 3)))
        (await t.send("again")).allow_failure()
        t.check(t.reply, equals(""))
        t.check((t.usage.input_tokens, t.usage.cache_read_tokens), equals((7, None)))

    echo = {"type": "message", "role": "user", "text": "hi"}
    script = [turn(echo, "One.", " ", usage=Usage(input_tokens=3)), Turn(usage={"input_tokens": 4})]
    assert (await attempt(test, script)).statuses == ["passed"] * 3


async def test_send_file(tmp_path):
    (tmp_path / "a.png").write_bytes(b"\x89PNG")

    async def test(t):
        await t.send_file(tmp_path / "a.png", "Look.")

    [record] = (await attempt(test)).trial.turns
    [file] = record.input.files
    assert (record.input.text, file.filename) == ("Look.", "a.png")
    assert file.data_url == "data:image/png;base64,iVBORw=="


async def test_check_takes_the_value_as_it_is_and_groups_nest():
    async def first(items):
        return items == [1]

    async def test(t):
        items = [1]
        with t.group("outer"), t.group("inner"):
            t.check(items, make_assertion("first", first))
        t.check(items, equals([1]))
        items.append(2)

    done = await attempt(test)
    assert done.statuses == ["passed", "passed"]
    assert [one.group_path for one in done.assertions] == [("outer", "inner"), ()]
    assert done.assertions[1].source == "t.check(items, equals([1]))"


async def test_require_is_a_gate_that_except_cannot_swallow():
    async def test(t):
        t.check(await t.require("abc", includes("b")), equals("abc"))
        try:
            await t.require("abc", similarity("xyz").optional())
        except Exception:
            t.check("swallowed", equals("swallowed"))

    done = await attempt(test)
    assert (done.outcome, done.statuses) == ("failed", ["passed", "passed", "failed"])


@pytest.mark.parametrize(("value", "outcome"), [(1, "skipped"), (2, "failed")])
async def test_a_skip_drops_deferred_assertions_but_not_a_failed_gate(value, outcome):
    async def test(t):
        t.succeeded()
        t.judge.closed_qa("Polite?")
        t.check(value, equals(1))
        t.skip("not today")

    done = await attempt(test)
    assert (done.outcome, len(done.assertions)) == (outcome, 1)


async def test_optional_and_scored_only():
    async def test(t):
        await t.send("hi")
        t.used_no_tools().optional()
        t.check(0.1, make_assertion("score", float, "soft"))

    done = await attempt(test, strict=True)
    assert (done.outcome, done.scored_only) == ("passed", True)


@pytest.mark.parametrize(
    ("reply", "raised", "message"),
    [
        (turn(error("first"), error("out of ideas"), status="failed"), TurnFailed, "out of ideas"),
        (KeyError("boom"), AdapterFailure, "'scripted' raised KeyError"),
    ],
)
async def test_a_broken_turn_errors_the_attempt_even_if_it_is_caught(reply, raised, message):
    async def test(t):
        try:
            (await t.send("hi")).expect_ok()
        except Exception:
            t.check(1, equals(1))

    with pytest.raises(raised, match=message):
        await attempt(test, [reply])


async def test_a_send_that_times_out_is_a_failed_turn_with_what_was_kept():
    @define_agent
    async def stuck(input, ctx):
        ctx.keep(turn(tool("a"), usage=Usage(input_tokens=1, output_tokens=1)))
        await asyncio.Event().wait()

    async def test(t):
        await t.send("hi", timeout=0.01)
        t.called_tool("a"), t.succeeded(), t.max_tokens(9), t.not_called_tool("b")

    assert (await attempt(test, stuck)).statuses == ["passed", "failed", *["unavailable"] * 2]


async def test_the_activity_summary():
    busy = turn(
        {"type": "thinking", "text": "hm"},
        tool("read_file", {"file_path": "a"}),
        tool("write_file", {"path": "b"}),
        tool("edit_file", {"file": "b"}),
        tool("bash", {"program": "git", "args": ["log"]}, output={"exit_code": 1}),
        tool("fetch_url", {"href": "http://a.test"}, output={"status": 200}),
        tool("search", {"url": "http://b.test"}),
        error("oops"),
    )

    async def test(t):
        await t.send("go")
        t.check(t.o11y.shell_commands[0].command, equals("git log"))

    done = await attempt(test, [busy])
    names = ["file_read", "file_write", "file_edit", "shell", "web_fetch", "search"]
    wanted = {
        "total_turns": 1,
        "tool_calls": dict.fromkeys(names, 1),
        "total_tool_calls": 6,
        "files_read": ["a"],
        "files_modified": ["b"],
        "shell_commands": [{"command": "git log", "exit_code": 1, "success": False}],
        "web_fetches": [{"url": "http://a.test", "status": 200, "success": True}],
        "errors": ["oops"],
        "thinking_blocks": 1,
        "compactions": 0,
        "estimated_cost_usd": None,
    }
    assert done.outcome == "passed"
    assert {name: done.activity[name] for name in wanted} == wanted


@pytest.mark.parametrize(("max_turns", "reply", "requests"), [(9, "a+b", 3), (1, "a", 1)])
async def test_a_simulated_user_talks_and_is_billed_apart(serve, max_turns, reply, requests):
    serve(["a", "b", "###STOP###"], Usage(input_tokens=10**6, output_tokens=0))

    async def test(t):
        turns = await t.converse(simulated_user("Spell ab.", "actor"), max_turns=max_turns)
        t.check(turns[-1].message, equals(reply))

    pricing = {"actor": Price(input_per_mtok=1, output_per_mtok=1)}
    done = await attempt(test, remembering, pricing=pricing)
    assert (done.outcome, done.trial.user_cost_usd) == ("passed", requests)
    assert (done.cost_usd, done.usage.input_tokens) == (None, None)
