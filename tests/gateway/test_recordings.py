"""What a replay takes for noise and what for a change, and the files that it reads."""

import json
import random
from datetime import UTC, datetime, timedelta

import pytest

from evalyard.gateway.call import Call
from evalyard.gateway.formats import FORMATS, format_of, stream_events
from evalyard.gateway.messages import Endpoint, Request, Response
from evalyard.gateway.recordings import files
from evalyard.gateway.recordings.comparing import Comparison
from evalyard.gateway.recordings.noise import Noise, Period
from evalyard.gateway.recordings.recorder import CallRecorder
from evalyard.gateway.recordings.replayer import CallReplayer
from evalyard.gateway.recordings.requests import parts_of
from evalyard.gateway.recordings.streams import as_stream, joined_events
from evalyard.model.attempt import AttemptKey
from evalyard.model.errors import AgentError
from evalyard.runtime.secrets import remember

THEN, NOW = datetime(2030, 1, 4, 10, tzinfo=UTC), datetime(2030, 3, 9, 15, tzinfo=UTC)
KEY = AttemptKey("first", "experiment", "eval", 0)
UUIDS = "0a1b2c3d-1111-4222-8333-444455556666", "9f8e7d6c-1111-4222-8333-444455556666"


def differs(old, new, role):
    periods = (Period(start, start + timedelta(minutes=1)) for start in (THEN, NOW))
    old, new = ([{}, {"role": role, "content": text}] for text in (old, new))
    return bool(Comparison(Noise(), *periods, {}).first_difference(old, new, quotes_results=False))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("3 passed in 0.12s", "3 passed in 1.50s"),
        ("Ran 2 tests in 0.001s\n\nOK", "Ran 2 tests in 0.014s\n\nOK"),
        ("ok  \texample/pkg\t0.003s", "ok  \texample/pkg\t0.210s"),
        ("✓ adds (3 ms)", "✓ adds (12 ms)"),
        ("/tmp/tmpab_3k9zq/a.py", "/tmp/tmp0z8y7x6w/a.py"),
        ("<Cart object at 0x7f12ab34cd56>", "<Cart object at 0x7f99ab34cd10>"),
        ("[main (root-commit) 1a2b3c4] Start", "[main (root-commit) 7654321] Start"),
        ('{"output":"a\\n1a2b3c4 Start"}', '{"output":"a\\nfff0001 Start"}'),
        ("-rw-r--r-- 1 a a 3 Jan  4 10:00 x", "-rw-r--r-- 1 a a 3 Mar 19 15:00 x"),
        UUIDS,
    ],
)
def test_a_tool_s_noise_is_noise_only_in_its_result(old, new):
    assert not differs(old, new, "tool")
    assert differs(old, new, "user")
    assert differs(f"{old} left", f"{new} right", "tool")


@pytest.mark.parametrize(
    ("old", "new", "is_change"),
    [
        ("Today is 2030-01-04.", "Today is 2030-03-09.", False),
        ("at 2030-01-04T10:00:30Z", "at 2030-03-09T16:00:10+01:00", False),
        ("Due 2030-01-04.", "Due 2030-01-04.", False),
        ("Due 2030-01-04.", "Due 2030-01-05.", True),
        ("at 2030-01-04T10:00:00Z", "at 2030-03-09T18:00:00Z", True),
        ("3 passed in 0.12s", "2 passed in 0.12s", True),
        ("1234567 rows", "1234568 rows", True),
        (
            "Today's date is 2024-05-15, so be kind.",
            "Today's date is 2024-05-15, so be curt.",
            True,
        ),
        ("Today's date is 2024-05-15.", "Today's date is 2024-05-16.", True),
        ("<timezone>Asia/Tokyo</timezone>", "<timezone>Asia/Seoul</timezone>", True),
        ("Arrives in 3s", "Arrives in 4s", True),
        ("total (12", "total (13", True),
        ("-rw-r--r-- 1 a a 3 Jan  4 10:00 x", "-rw-r--r-- 1 a a 4 Jan  4 10:00 x", True),
    ],
)
def test_what_only_looks_like_noise_is_a_change(old, new, is_change):
    assert differs(old, new, "tool") == is_change


def fragments(rng, text):
    cuts = sorted(rng.sample(range(1, len(text)), 4))
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


@pytest.mark.parametrize("seed", range(10))
def test_joining_fragments_keeps_the_reply_and_makes_each_text_whole(seed):
    rng, text, arguments = random.Random(seed), "Héllo\nthere, you.", '{"path": "/tmp/a"}'

    def chat(**delta):
        return {"id": "c", "choices": [{"index": 0, "delta": delta}]}

    def block(index, **delta):
        return {"type": "content_block_delta", "index": index, "delta": delta}

    streams = {
        "chat": [chat(content=piece) for piece in fragments(rng, text)],
        "anthropic": [{"type": "content_block_start", "index": 9, "content_block": {}}],
        "gemini": [
            {"candidates": [{"content": {"parts": [{"text": piece}]}}], "usageMetadata": {"n": n}}
            for n, piece in enumerate(fragments(rng, text))
        ],
    }
    streams["anthropic"] += [block(9, text=piece) for piece in fragments(rng, text)]
    for index in range(2):
        pieces = fragments(rng, arguments)
        streams["chat"] += [
            chat(tool_calls=[{"index": index, "function": {"arguments": it}}]) for it in pieces
        ]
        start = {"type": "content_block_start", "index": index, "content_block": {}}
        streams["anthropic"] += [start, *(block(index, partial_json=it) for it in pieces)]
    for name, events in streams.items():
        joined = joined_events(as_stream(events))
        assert FORMATS[name].join(stream_events(as_stream(joined))) == FORMATS[name].join(events)
        assert json.dumps(text) in json.dumps(joined)
        assert json.dumps(joined).count(json.dumps(arguments)) == (0 if name == "gemini" else 2)


def call(text):
    request = Request.post("/chat/completions", {"messages": [{"role": "user", "content": text}]})
    return Call(Endpoint("http://127.0.0.1:1"), request, format_of(request))


async def record(root, key, *exchanges):
    replies = iter([reply for _, reply in exchanges])

    async def live(call):
        events = [{"choices": [{"delta": {"content": letter}}]} for letter in next(replies)]
        return Response.of(
            200, {"content-type": "text/event-stream"}, as_stream([*events, "[DONE]"])
        )

    recorder = CallRecorder(live)
    for text, _ in exchanges:
        await recorder(call(text))
    files.save(root, key, recorder.recording())


async def answer(replayer, text):
    await replayer(asked := call(text))
    return asked.reply["choices"][0]["message"]["content"]


async def test_each_call_answers_once_in_any_order_and_a_streamed_secret_is_masked(tmp_path):
    remember(secret := "sk-streamed-0123456789")
    await record(tmp_path, KEY, ("a\nb", "first"), ("a\nb", "second"), ("c", f"It is {secret}."))
    failures = []
    replayer = CallReplayer(tmp_path, KEY._replace(attempt=7), (), failures.append)

    assert replayer.has(call("c"))
    answers = [await answer(replayer, text) for text in ("c", "a\nb", "a\nb")]
    assert (answers, failures) == (["It is [masked].", "first", "second"], [])
    with pytest.raises(AgentError, match="no more of them") as raised:
        await answer(replayer, "c")
    assert failures == [raised.value]


async def test_a_new_recording_replaces_an_earlier_run_s_and_a_bad_one_is_named(tmp_path):
    async def replay():
        return await answer(CallReplayer(tmp_path, KEY._replace(attempt=1), (), print), "a")

    with pytest.raises(AgentError, match="no recording in recordings/experiment/eval"):
        await replay()
    await record(tmp_path, KEY._replace(attempt=1), ("a", "old"))
    await record(tmp_path, KEY._replace(run_id="second"), ("a", "new"))
    [path] = tmp_path.rglob("*.json")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert await replay() == "new"
    path.write_text("<<<<<<< HEAD")
    with pytest.raises(AgentError, match=r"0\.json cannot be read.*--record"):
        await replay()


def test_every_eval_has_a_folder_of_its_own_below_recordings(tmp_path):
    ids = ["a", "A", "..", "../..", "a/", "a b", "a_b", "a:b", "é" * 300, ".git", "a/0.json"]
    folders = [files.folder_of(tmp_path, KEY._replace(eval_id=id)) for id in ids]
    assert len({str(folder).lower() for folder in folders}) == len(ids)
    assert all(it.resolve().is_relative_to(tmp_path / "recordings/experiment") for it in folders)


@pytest.mark.parametrize("as_blocks", [False, True])
def test_it_does_not_matter_which_of_two_tools_ended_last(as_blocks):
    def parts(first, last, reminder="Go on."):
        texts = {first: [first], last: [f"{last}\n", f"<system-reminder>{reminder}"]}
        results = [
            {
                "type": "tool_result",
                "tool_use_id": id,
                "content": [{"text": it} for it in its] if as_blocks else "\n".join(its),
            }
            for id, its in texts.items()
        ]
        return parts_of(call(results))

    assert parts("left", "right") == parts("right", "left") != parts("right", "left", "Stop.")
