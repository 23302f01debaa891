"""A rich store: five nights of a support agent, under two models at the end; a coding agent."""

import random
from datetime import UTC, datetime, timedelta

from evalyard.results.store.writer import Store
from tests.store.samples import attempt, ended, run

NIGHTS = 5
FIRST_NIGHT = datetime(2026, 3, 1, 2, tzinfo=UTC)
FILE = "evals/orders/late_eval.py"
SOURCE = '''from evalyard import EvalContext, define_eval


@define_eval(tags=["smoke"])
async def test(t: EvalContext) -> None:
    """Finds the parcel before it promises anything."""
    turn = await t.send("Order 1042 has not arrived. Where is it?")
    turn.called_tool("track_parcel", input={"order": 1042})
    await t.respond("deny")
    t.message_includes("Thursday")
    t.judge.autoevals.closed_qa("Does it give a delivery date?").at_least(0.7)
'''
TOPICS = {
    "orders": "late lost address cancel split gift customs pickup",
    "refunds": "damaged partial expired voucher twice",
    "billing": "invoice vat card currency",
    "account": "password delete merge",
}
EVALS = [f"{topic}/{name}" for topic, names in TOPICS.items() for name in names.split()]
BROKEN = ["orders/late", "orders/lost", "orders/split", "orders/customs", "orders/pickup"]
BROKEN += ["refunds/partial", "refunds/twice", "billing/card", "account/delete"]
MODELS = {"large": (1, 0.021), "small": (0.6, 0.002)}
PATCH = """--- a/cart.py
+++ b/cart.py
@@ -10,5 +10,7 @@ class Cart:
     def total(self) -> Decimal:
         \"\"\"What the customer pays.\"\"\"
-        return sum(item.price for item in self.items)
+        gross = sum(item.price * item.count for item in self.items)
+        # A voucher never makes the total negative.
+        return max(gross - self.voucher, Decimal("0"))
 
     def clear(self) -> None:
"""  # noqa: W293


def run_id(night):
    return f"{FIRST_NIGHT + timedelta(days=night):%Y%m%d-%H%M%S}-{night * 7919 + 4096:05x}"


def write(folder):
    """On the last night `support/large` breaks; a filtered rerun of `support/small` follows."""
    store, rng = Store(str(folder)), random.Random(7)
    for night in range(NIGHTS):
        for model in MODELS if night >= NIGHTS - 2 else ["small"]:
            _support(store, rng, night, model, EVALS)
    _support(store, rng, NIGHTS, "small", EVALS[:2])
    record = _record(NIGHTS - 1, "coding/fixer", ["cart/total"], agent="fixer", runs=1)
    save(store, record, [_coding_attempt(record)])


def save(store, record, attempts):
    writer = store.begin(record, {FILE: SOURCE})
    for result in attempts:
        writer.append(result)
    took = {"ended_at": record.started_at + timedelta(seconds=47)}
    writer.finish(ended(record).model_copy(update=took))


def _record(night, experiment, eval_ids, **settings):
    return run(
        run_id(night),
        experiment,
        started_at=FIRST_NIGHT + timedelta(days=night),
        eval_ids=eval_ids,
        filtered=night == NIGHTS,
        settings=settings,
        git_commit=f"{night * 104729 + 0x5E1F00D1:x}",
        flow_run_url=f"https://prefect.example/runs/flow-run/{night}",
    )


def _support(store, rng, night, model, eval_ids):
    skill, price = MODELS[model]
    record = _record(night, f"support/{model}", eval_ids, agent="helpdesk", model=model, runs=3)
    breaking = (night, model) == (NIGHTS - 1, "large")

    def outcome(eval_id, number):
        if breaking and eval_id in BROKEN:
            return "failed"
        if breaking and (eval_id, number) in (("billing/vat", 1), ("account/merge", 2)):
            return "errored"
        return "passed" if rng.random() < skill else "failed"

    attempts = [
        _support_attempt(record, eval_id, number, outcome(eval_id, number), price)
        for eval_id in eval_ids
        for number in range(3)
    ]
    save(store, record, attempts)


def _support_attempt(record, eval_id, number, outcome, price):
    good = outcome == "passed"
    wrong_order = not good and eval_id.startswith("orders/")
    fields = {
        "turns": _conversation(record, 1024 if wrong_order else 1042, good),
        "assertions": _checks(wrong_order, good),
    }
    if outcome == "errored":
        error = f"503 from the helpdesk after {number + 4} tries"
        fields = {"error": error, "error_kind": "infra", "error_phase": "test"}
        fields |= {"traceback": "Traceback (most recent call last):\n  ...", "assertions": []}
    return attempt(
        *(eval_id, number, record.run_id, record.experiment),
        **fields,
        outcome=outcome,
        agent="helpdesk",
        model=record.settings.model,
        started_at=record.started_at,
        duration_s=4.9,
        phases={"setup": 0.3, "test": 3.4, "score": 1.1, "cleanup": 0.1},
        usage={"input_tokens": 1840, "output_tokens": 212},
        cost_usd=price,
        judge_cost_usd=0.0004,
        eval_file=FILE,
        description="Finds the parcel before it promises anything.",
        tags=["smoke"] if eval_id.startswith("orders/") else [],
    )


def call(call_id, name, input, output, status="completed"):
    return [
        {"type": "action.called", "call_id": call_id, "name": name, "input": input},
        {"type": "action.result", "call_id": call_id, "output": output, "status": status},
    ]


def say(text):
    return {"type": "message", "role": "assistant", "text": text}


def _turn(record, index, input, events, status="completed"):
    timing = {"started_at": record.started_at, "duration_s": 1.7}
    turn = {"events": events, "status": status}
    return {"index": index, "session": 0, "input": input, "turn": turn, **timing}


def _conversation(record, order, good):
    found = {"carrier": "Northpost", "status": "at the depot", "due": "Thursday"}
    tracked = (found, "completed") if order == 1042 else ("No such order: 1024", "failed")
    asked, refused = call("c3", "refund", {"order": order, "amount": 59.9}, None, "rejected")
    options = [{"id": "approve"}, {"id": "deny"}]
    request = {"id": "r1", "prompt": "Refund the order?", "action": "refund", "options": options}
    first = [
        {"type": "thinking", "text": "I should find the customer, then track the parcel."},
        *call("c1", "find_customer", {"session": "web-81"}, {"id": 77, "orders": [1042]}),
        *call("c2", "track_parcel", {"order": order}, *tracked),
        asked,
        {"type": "input.requested", "request": request},
    ]
    reply = "Your parcel arrives on Thursday." if good else "Sorry, I cannot help."
    answer = {"text": "deny", "responses": [{"request_id": "r1", "option_id": "deny"}]}
    return [
        _turn(record, 0, {"text": "Order 1042 has not arrived. Where is it?"}, first, "waiting"),
        _turn(record, 1, answer, [refused, say(reply)]),
    ]


def _check(name, line, passed, **fields):
    place = {"loc": {"file": FILE, "line": line}, "source": SOURCE.split("\n")[line - 1].strip()}
    status = {"status": "passed" if passed else "failed", "score": float(passed)}
    return {"name": name, "severity": "gate", **place, **status} | fields


def _checks(wrong_order, good):
    missed = "no matching call in turn 1; closest was track_parcel(order=1024)"
    reason = "The reply names Thursday." if good else "The reply apologises but gives no date."
    judged = {"severity": "soft", "threshold": 0.7, "rationale": reason, "evidence": "assistant: …"}
    return [
        _check("called_tool", 8, not wrong_order, detail=missed if wrong_order else ""),
        _check("message_includes", 10, good, detail="" if good else "no message has 'Thursday'"),
        _check("closed_qa", 11, good, **judged),
    ]


def _coding_attempt(record):
    events = [
        *call("t1", "Read", {"path": "cart.py"}, "class Cart:\n    ..."),
        {"type": "subagent.called", "call_id": "s1", "name": "reviewer"},
        {"type": "subagent.completed", "call_id": "s1", "output": "Fine.", "status": "completed"},
        {"type": "compaction", "reason": "the context was full"},
        *call("t2", "Bash", {"command": "pytest -q"}, "1 failed, 4 passed", "failed"),
        {"type": "error", "message": "stream dropped, reconnecting"},
        say("The total now counts quantities."),
    ]
    spans = [
        ("turn", None, "turn", 0, 9.5, {}),
        ("chat", "turn", "model", 0.1, 3.0, {"attributes": {"gen_ai.request.model": "large"}}),
        ("Read", "turn", "tool", 3.0, 3.2, {"call_id": "t1"}),
        ("reviewer", "turn", "agent", 3.3, 6.4, {}),
        ("chat again", "reviewer", "model", 3.4, 6.3, {}),
        ("Bash", "turn", "tool", 6.5, 9.2, {"call_id": "t2", "status": "error"}),
    ]
    return attempt(
        *("cart/total", 0, record.run_id, record.experiment),
        agent="fixer",
        turns=[_turn(record, 0, {"text": "The cart's total is wrong. Fix it."}, events)],
        phases={"sandbox": 1.2, "setup": 0.4, "test": 9.5, "score": 0.3, "cleanup": 0.2},
        tries=[{"reason": "429 from the model"}],
        log=["cloned the repository"],
        diff=[
            {"path": "cart.py", "change": "modified", "patch": PATCH},
            {"path": "logo.png", "change": "added"},
        ],
        spans=[
            {"trace_id": "t", "span_id": name, "name": name, "parent_span_id": parent, "kind": kind}
            | {"start": 1e9 + start, "end": 1e9 + end, **more}
            for name, parent, kind, start, end, more in spans
        ],
    )
