import io
import sys

import pytest

from evalyard.reporters import Console, console, failure, overview, transcript
from evalyard.reporters.dispatch import Dispatcher
from tests.store.samples import MISSED_CALL, attempt, reply


def printed(*results, summary=None, encoding="utf-8"):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    reporter = Console(stream=stream)
    for result in results:
        reporter.on_eval_complete(result)
    if summary:
        reporter.on_run_complete(summary)
    return stream.buffer.getvalue().decode(encoding)


def failed(eval_id="orders/late", **assertion):
    return attempt(eval_id, outcome="failed", assertions=[MISSED_CALL | assertion])


def outage(number, error="ConnectError: refused (http://127.0.0.1:9/orders/{0}), request r{0}"):
    error = f"evals/e{number}_eval.py:{number}: {error.format(number)}"
    return attempt(f"e{number}", outcome="errored", error_kind="infra", error=error, assertions=[])


def test_a_failure_says_where_what_and_how_to_rerun():
    assert printed(failed()) == (
        "FAILED orders/late (attempt 0)\n"
        '  evals/orders/late_eval.py:8  turn.called_tool("track_parcel", input={"order": 1042})\n'
        "    no matching call in turn 1; closest was track_parcel(order=1024)\n"
        "  rerun: evalyard run baseline orders/late\n"
    )


@pytest.mark.parametrize(
    ("result", "arguments"),
    [
        (failed("it's $(late)"), "baseline 'it'\"'\"'s $(late)'"),
        (failed("-1"), "-- baseline -1"),
        (failed(severity="soft"), "--strict baseline orders/late"),
    ],
)
def test_the_rerun_command_can_be_pasted(result, arguments):
    assert failure.rerun_command(result) == f"evalyard run {arguments}"


def test_an_agent_that_gave_up_is_heard_first():
    gave_up = {"status": "failed", "events": [{"type": "error", "message": "no coder.py"}]}
    turns = [{**reply(""), "turn": gave_up}]
    text = printed(attempt(outcome="failed", assertions=[MISSED_CALL], turns=turns))
    assert text.splitlines()[1] == "  turn 1 failed: no coder.py"


def test_agent_text_stays_text_in_any_encoding():
    text = printed(failed(detail="\x1b[2J\u202e 抱歉\r"), encoding="ascii")
    assert r"\x1b[2J\u202e \u62b1\u6b49\r" in text


def test_missing_evidence_is_explained_once():
    judged = MISSED_CALL | {"status": "unavailable", "detail": "the key was refused"}
    error = {"error": "rubric: the key was refused", "error_kind": "infra", "error_phase": "score"}
    text = printed(attempt(outcome="errored", assertions=[judged], **error))
    assert text.startswith("ERRORED orders/late")
    assert text.count("the key was refused") == 1


def test_an_outage_is_told_once_however_its_ids_and_places_vary(nights):
    results = [*map(outage, range(30)), outage(30, "The key was refused.")]
    nights.add({"a": "I", "b": "F", "c": "P"})
    news, ending = printed(*results, summary=nights.summary()).split("Most common causes:")
    assert (news.count("ERRORED"), news.count("ConnectError")) == (2, 1)
    assert "     30  evals/e0_eval.py:0: ConnectError" in ending
    assert "baseline: 1 passed, 1 failed, 1 errored" in ending


def test_a_halt_is_not_followed_by_its_own_cause_again(nights):
    nights.add({"a": "I"}, status="halted", stop_message="20 attempts in a row ended alike.")
    text = printed(*map(outage, range(20)), summary=nights.summary())
    assert text.count("ConnectError") == text.count("20 attempts in a row") == 1


def test_after_many_failures_each_gets_one_line():
    text = printed(*(failed(f"e{n}") for n in range(console.FAILURES_IN_FULL + 5)))
    assert text.count("rerun:") == text.count("FAILED") - 5 == console.FAILURES_IN_FULL


def crashed(eval_id):
    message = "ValueError: 1 bad field\n  status"
    frames = f'Traceback:\n  File "experiments/a.py", line 7\n    build()\n{message}\n'
    error = {"error": f"experiments/a.py:7: {message}", "traceback": frames, "error_kind": "agent"}
    return attempt(eval_id, outcome="errored", assertions=[], **error)


def test_an_error_is_told_once_with_its_frames():
    text = printed(crashed("a"), crashed("b"))
    assert (text.count("bad field"), text.count("build()")) == (1, 1)
    assert text.endswith("ERRORED b (attempt 0): the same as a (attempt 0)\n")


def test_an_eval_that_fails_alike_again_gets_one_line():
    again = failed().model_copy(update={"attempt": 1})
    text = printed(failed(), again, failed(detail="another cause"), failed("other"))
    assert "FAILED orders/late (attempt 1): the same as orders/late (attempt 0)\n" in text
    assert text.count("rerun:") == 3


def test_assertions_of_one_call_are_told_apart():
    gates = [MISSED_CALL | {"name": name} for name in ("no_tampering", "verify")]
    text = transcript.render(attempt(outcome="failed", assertions=gates))
    assert "(no_tampering)" in text and "(verify)" in text


def test_only_a_terminal_gets_wrapped_lines_and_ids_stay_whole(monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    text, stream = "  Flaky: orders/late, orders/lost-parcel.", io.StringIO()
    assert overview.fit(text, stream) == text
    stream.isatty = lambda: True
    assert overview.fit(text, stream) == "  Flaky: orders/late,\n    orders/lost-parcel."


def test_a_rerun_that_fails_gets_one_line():
    (line,) = printed(failed().model_copy(update={"purpose": "confirm"})).splitlines()
    assert line.startswith("FAILED orders/late (attempt 0, to confirm): evals/orders/late_eval.py")


async def test_reporters_are_called_in_order_and_one_that_raises_is_a_diagnostic():
    heard, notices = [], []

    class Exiting:
        async def on_eval_complete(self, result):
            sys.exit("no")

        def on_run_complete(self, summary):
            raise OSError("disk full")

    class Listening:
        async def on_run_start(self, plan):
            heard.append(plan)

        def on_eval_complete(self, result):
            heard.append(result)

        on_run_complete = on_eval_complete

    listening = Listening()
    async with Dispatcher([Exiting(), listening], notices.append) as reporters:
        reporters.run_start("plan")
        for number in range(3):
            reporters.eval_complete(number, [listening])
        assert await reporters.run_complete("summary")
    assert heard == ["plan", 0, 1, 2, "summary"]
    assert [notice.partition("result: ")[2] for notice in notices] == [
        "SystemExit: no",
        "OSError: disk full",
    ]
