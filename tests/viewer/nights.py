"""A store with an experiment for each way in which a page could mislead, and one of everything."""

import base64
from datetime import timedelta
from io import BytesIO
from itertools import count
from struct import pack
from zlib import compress, crc32

from tests.store.samples import NOON, attempt, reply, run, save, turn
from tests.viewer.shop import FILE, SOURCE, call, say

IDS = [f"q/{number:04}" for number in range(20)]
ARABIC = "طلبك من Northpost في الطريق."
MARKDOWN = f"""Here is **your order**:

| Item | Price |
|---|---:|
| Kettle | 59.90 |

```python
return total
```

{ARABIC}
"""


def run_id(night):
    return f"{NOON + timedelta(days=night):%Y%m%d-%H%M%S}-00000{night}"


def png(shade):
    def chunk(kind, data):
        return pack(">I", len(data)) + kind + data + pack(">I", crc32(kind + data))

    image = BytesIO()
    image.write(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", pack(">IIBBBBB", 96, 48, 8, 0, 0, 0, 0)))
    image.write(chunk(b"IDAT", compress((b"\0" + bytes([shade]) * 96) * 48)) + chunk(b"IEND", b""))
    return image.getvalue()


def file(name, mime_type, content):
    data = base64.b64encode(content).decode()
    return {"filename": name, "mime_type": mime_type, "data_base64": data}


def sent(*files):
    return turn(events=[say("Seen.")]) | {"input": {"text": "Look.", "files": files}}


def check(source="t.succeeded()", status="failed", line=10, **fields):
    place = {"source": source, "loc": {"file": FILE, "line": line}}
    score = float(status == "passed")
    return {"name": "check", "severity": "gate", "status": status, "score": score} | place | fields


def failing(source="t.succeeded()", **fields):
    return {"outcome": "failed", "assertions": [check(source, detail="it is wrong")]} | fields


def erring(error, kind, **fields):
    return {"outcome": "errored", "error": error, "error_kind": kind, "assertions": []} | fields


def night(store, experiment, number, evals, status="completed", settings=(), **record):
    """`evals` has the fields of each eval's attempts: a dict for one attempt, or a list."""
    started = {"started_at": NOON + timedelta(days=number)}
    fields = {"eval_ids": list(evals), "git_commit": f"{number}" * 40} | started | record
    record = run(run_id(number), experiment, settings={"agent": "shop", **dict(settings)}, **fields)
    results = [
        attempt(name, n, record.run_id, experiment, **{"eval_file": FILE} | own)
        for name, attempts in evals.items()
        for n, own in zip(count(), attempts if isinstance(attempts, list) else [attempts])
    ]
    return save(store, results, record, {FILE: SOURCE}, status)


def write(store):
    _overview(store)
    _confirmed(store)
    _pairs(store)
    _sliced(store)
    _findings(store)
    night(store, "more/rich", 1, {"rich": _rich(), "gave_up": _gave_up(), "crash": _crash()})


def _overview(store):
    passing, three = {name: {} for name in IDS}, IDS[:3]
    night(store, "z/halted", 1, passing)
    refused = dict.fromkeys(IDS, erring("401: the key was refused", "infra"))
    night(store, "z/halted", 2, refused, "halted", stop_message="The key was refused.")
    for number, fields in enumerate(({}, {}, failing()), start=1):
        night(store, "smoke", number, dict.fromkeys(three, fields), filtered=True)
    night(store, "cached", 1, passing)
    reused = {name: {"cached_from": run_id(1)} for name in IDS[:10]}
    night(store, "cached", 2, reused | dict.fromkeys(IDS[10:], failing()), reused=10)
    night(store, "model", 1, passing, settings={"model": "old"})
    night(store, "model", 2, {IDS[0]: failing()}, settings={"model": "new"}, filtered=True)
    matrix = {"matrix": "cost"}
    night(store, "cost/cheap", 1, {"q": [{"cost_usd": 0.01}] * 5}, settings=matrix | {"runs": 5})
    night(store, "cost/dear", 1, {"q": {"cost_usd": 0.03}}, settings=matrix)
    night(store, "replayed", 1, {"q": failing()})
    night(store, "replayed", 2, {"q": {}}, replayed=True)


def _confirmed(store):
    reruns = [failing(), *[failing(purpose="confirm")] * 3]
    night(store, "confirmed", 1, {"broke": {}, "steady": {}, "moody": {}})
    found = {"findings": {"regressed": ["broke"]}}
    night(store, "confirmed", 2, {"broke": reruns, "steady": {}, "moody": failing()}, **found)
    night(store, "confirmed", 3, {"broke": failing(), "steady": {}, "moody": {}})
    night(store, "confirmed", 4, {"broke": failing()}, filtered=True)


def _pairs(store):
    for number, shade, flag, ending in ((1, 90, True, "\n"), (2, 200, 1, "\r\n")):
        outcome = {} if number == 1 else failing()
        patch = f"@@ -1 +1 @@\n-x = 0\n+x = 1{ending}"
        evals = {
            "image": {"turns": [sent(file("a.png", "image/png", png(shade)))]} | outcome,
            "flag": {"turns": [turn(events=call("c", "refund", {"all": flag}, "ok"))]} | outcome,
            "diff": {"diff": [{"path": "a.py", "change": "modified", "patch": patch}]} | outcome,
        }
        night(store, "pairs", number, evals)
    night(store, "crashed", 1, {"q": failing(), "same": failing()})
    night(store, "crashed", 2, {"q": erring("KeyError: 'id'", "agent"), "same": failing()})


def _sliced(store):
    def one(language, tags, said, recall, **fields):
        score = {"name": "recall", "severity": "soft", "status": "passed", "score": recall}
        checks = {"assertions": [*fields.pop("assertions", [check(status="passed")]), score]}
        return (
            {"row": {"language": language}, "tags": tags, "turns": [reply(said)]} | fields | checks
        )

    for number, recall in ((1, 0.9), (2, 0.5)):
        lookup = 't.called_tool("lookup_billing")'
        evals = {
            "a": one("de", ["billing"], "Der Kessel kommt.", recall, **failing(lookup)),
            "b": one("en", ["billing"], "The kettle is late.", recall, **failing(lookup)),
            "c": one("en", ["orders"], "The kettle is late.", recall, **failing(lookup)),
            "d": one("en", ["billing"], "No idea.", recall, **failing()),
            "e": one("en", ["billing"], "The kettle is here.", recall / 2),
        }
        night(store, "more/sliced", number, evals)


def _findings(store):
    found = {"eval_id": "q", "kind": "regressed", "base": (5, 5), "head": (0, 5)}
    base = {"base": "main", "kind": "commit", "verdict": "worse", "evals": [found]}
    evals = {"q": [failing(), {"purpose": "base"}]}
    night(store, "more/against", 1, evals, base=base, settings={"against": "main"})
    probes = [{"commit": "a" * 40, "passes": 4, "attempts": 4}, {"commit": "b" * 40, "attempts": 3}]
    search = {"eval_id": "q", "good": "a" * 40, "bad": "b" * 40, "commit": "b" * 40}
    search |= {"subject": "Shorten the prompt", "probability": 0.97, "probes": probes}
    night(store, "more/against", 2, {"q": {"purpose": "probe"}}, bisection=search, eval_ids=[])


def _rich():
    shot = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(png(30)).decode()}
    files = file("kettle.png", "image/png", png(120)), file("order.csv", "text/csv", b"id\n1042\n")
    events = [*call("c", "screenshot", {}, [shot]), say(MARKDOWN)]
    tests = [
        {"name": "test_total", "status": "passed", "duration_s": 0.01},
        {"name": "test_voucher", "status": "failed", "message": "assert -5 == 0"},
    ]
    asked = {"scorer": "closed_qa", "arguments": {"criteria": "Is it polite?"}, "model": "large"}
    asked |= {"material": {"text": "Here is your order."}}
    kept = [{"path": "report.xml", "size": 9, "text": "<report/>"}]
    timing = {"duration_s": 0.2, "exit_code": 0}
    metered = {"role": "agent", "turn": 0, "model": "small", "endpoint": "http://models.example"}
    metered |= {"started_at": NOON, "cost_usd": 0.0123, "first_token_s": 0.4, "duration_s": 1.5}
    return {
        "outcome": "failed",
        "turns": [turn(events=events) | {"input": {"text": "Look.", "files": files}}],
        "assertions": [
            check(hidden_tests=tests, artifacts=kept),
            check(status="passed", line=11, name="closed_qa", threshold=0.5, judgement=asked),
        ],
        "commands": [
            {"command": "make seed", "started_at": NOON - timedelta(seconds=1)} | timing,
            {"command": "pytest", "stdout": "4 passed", "started_at": NOON} | timing,
        ],
        "model_calls": [metered | {"input_tokens": 1840, "output_tokens": 212}],
    }


def _gave_up():
    events = [{"type": "error", "message": "the model is overloaded"}]
    failed = turn(events=events, status="failed") | {"loc": {"file": FILE, "line": 7}}
    return failing(turns=[failed])


def _crash():
    return erring(f"{FILE}:9: KeyError: 'deny'", "eval", error_phase="test")
