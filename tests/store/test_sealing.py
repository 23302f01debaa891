import dataclasses
import enum
import itertools
import json
from datetime import date
from pathlib import Path
from urllib.parse import urlencode

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel
from pydantic_core import from_json, to_json

from evalyard.model.evidence import Span
from evalyard.results.store.reader import Results
from evalyard.results.store.sanitize import sanitize
from evalyard.results.store.schema import TABLES
from evalyard.results.store.writer import Store
from evalyard.runtime import secrets
from tests.store.samples import (
    MISSED_CALL,
    SPAN,
    attempt,
    ended,
    full_attempt,
    reply,
    run,
    save,
    turn,
)


@dataclasses.dataclass
class Point:
    x: object


class Order(BaseModel):
    id: object


class Hostile:
    def __str__(self):
        raise RuntimeError


def sealed_data(value):
    return sanitize(attempt(turns=[turn(data=value)])).turns[0].turn.data


def test_a_credential_is_in_no_file(store, secret):
    said = [secret, json.dumps(secret), json.dumps(json.dumps({"k": secret})), repr(secret)]
    text = " ".join([*said, json.dumps(secret).replace("/", "\\/")])
    value = {text: [secret.encode(), Point(secret), Order(id=secret), ValueError(secret)]}
    record = run(settings={"agent": text, "flags": {text: text}}, stop_message=text)
    result = full_attempt(
        turns=[turn(text, data=value), reply("x" * (256 * 1024 - 266) + text * 9)],
        assertions=[
            MISSED_CALL | {"detail": text, "evidence": text, "source": text},
            MISSED_CALL | {"hidden_tests": [{"name": text, "status": "failed", "message": text}]},
            MISSED_CALL | {"artifacts": [{"path": text, "size": 1, "text": text}]},
        ],
        tool_calls=[{"call_id": text, "name": text, "input": value, "status": "pending"}],
        diff=[{"path": text, "change": "added", "patch": text}],
        spans=[SPAN | {"attributes": value}],
        model_calls=[{"role": "agent", "endpoint": text, "started_at": 0, "error": text}],
        error=text,
        traceback=text,
        log=[text],
        metadata=value,
    )
    writer = store.begin(record, {"a.py": text})
    writer.append(sanitize(result))
    writer.append_spans(result.key, [Span(**SPAN, attributes=value)])

    files = [path for path in Path(store.location).rglob("*") if path.is_file()]
    assert {".jsonl", ".json", ".txt"} <= {path.suffix for path in files}
    assert [path for path in files if b"hunter2" in path.read_bytes()] == []
    writer.finish(ended(record))
    for table in TABLES:
        dump = repr(Results(store).sql(f"from {table}").fetchall())
        assert "hunter2" not in dump and "[masked]" in dump, table


def test_a_credential_of_several_lines_is_masked_in_a_diff(secret):
    secrets.remember("MIIEvQIBADANBgkqhkiG\n9w0BAQEFAASCBKcwggSj")
    patch = "+MIIEvQIBADANBgkqhkiG\n+9w0BAQEFAASCBKcwggSj\n"
    result = sanitize(attempt(diff=[{"path": "key.pem", "change": "added", "patch": patch}]))
    assert result.diff[0].patch == "+[masked]\n+[masked]\n"


def test_a_credential_is_masked_in_an_address(secret):
    result = sanitize(attempt(error=f"401 for /chat?{urlencode({'key': secret})}"))
    assert result.error == "401 for /chat?key=[masked]"


def test_ids_are_never_altered_and_only_masked_turns_are_flagged(secret):
    result = sanitize(attempt(secret, experiment=secret, log=[secret]))
    assert (result.eval_id, result.experiment, result.log) == (secret, secret, ("[masked]",))
    assert not result.masked
    assert not sanitize(attempt(turns=[reply("[masked]")])).masked
    assert sanitize(attempt(turns=[reply(secret)])).masked


def test_a_credential_of_digits_is_masked_as_a_number_too(secret):
    secrets.remember("123456789012")
    assert sealed_data([123456789012, 123456789013]) == ["[masked]", 123456789013]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("half \ud83d", "half \\ud83d"),
        ([float("nan"), float("-inf")], [None, None]),
        (b"ok \xff", "ok \\xff"),
        ({1: "a", "1": "b", None: 0, (1, 2): 0}, {"1": "a", "1'": "b", "null": 0, "[1,2]": 0}),
        ({3}, [3]),
        (Point(Order(id=date(2026, 3, 1))), {"x": {"id": "2026-03-01"}}),
        (enum.Enum("Colour", {"RED": "red"}).RED, "red"),
        ([numpy.int64(3), numpy.array([1.5])], [3, [1.5]]),
        (itertools.count(), "count(0)"),
        (Hostile(), "[unreadable Hostile]"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_any_value_becomes_json(value, expected):
    assert sealed_data(value) == expected


def test_cycles_and_endless_depth_are_cut_and_the_original_is_left_alone(store):
    loop, deep = {"shared": [[1]] * 2}, []
    loop["self"] = loop
    for _ in range(5000):
        deep = [deep]
    assert sealed_data(loop) == {"shared": [[1], [1]], "self": "[circular]"}
    assert loop["self"] is loop
    result = sanitize(attempt(turns=[turn(data=[deep, 10**5000])]))
    writer = store.begin(run(), {})
    writer.append(result)
    assert Results(store).attempts("r1") == [result]
    assert "[nested too deep]" in result.model_dump_json()


def test_each_node_of_a_graph_is_spelt_out_once():
    nodes = [{"name": f"node {number}"} for number in range(7)]
    for node in nodes:
        node["peers"] = list(nodes)
    assert json.dumps(sealed_data(nodes[0])).count("node") == 7


def test_odd_values_and_ids_reach_parquet_unchanged(tmp_path):
    store = Store(str(tmp_path / "it's [a]=b*"))
    odd = ["\0", "null", {"a": 1, "A": 2}, 2**64, 10**400, 5e-324, {"rows": {"attempts": [{}]}}]
    ids = sorted(['a","rows":{', "a\\", "A", "a", "null", "2020-01-01"])
    stored = [attempt(name, turns=[turn(data=odd)], usage={"requests": 2**70}) for name in ids]
    save(store, stored)
    assert Results(store).attempts("r1") == stored


texts = st.text(st.characters(exclude_categories=()))
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts | st.binary(),
    lambda inner: st.lists(inner) | st.dictionaries(texts | st.integers(), inner),
    max_leaves=8,
)


def test_whatever_was_sealed_comes_back_equal(tmp_path):
    store = Store(str(tmp_path))
    writer, stored = store.begin(run(), {}), []

    @given(texts, values)
    def append(text, value):
        result = attempt(number=len(stored), turns=[turn(data=value)], metadata={"it": value})
        stored.append(sanitize(result.model_copy(update={"error": text, "log": (text,)})))
        assert from_json(to_json(stored[-1].metadata)) == stored[-1].metadata
        writer.append(stored[-1])

    append()
    writer.finish(ended(run()))
    assert Results(store).attempts("r1") == stored
