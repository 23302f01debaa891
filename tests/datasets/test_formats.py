import gzip
import json
import subprocess
import sys

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import AliasChoices, BaseModel, Field

from evalyard.datasets import load_json, load_rows, load_text, load_yaml
from evalyard.model.errors import UsageError
from evalyard.runtime.inputs import tracking

ROWS = [{"id": "007", "n": 1}, {"id": "a\u2028 b\x85c", "n": 2}]
LINES = "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS)


class Row(BaseModel):
    id: str
    n: int


def parquet(table):
    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(table, sink, store_schema=False)
    return sink.getvalue().to_pybytes()


FILES = {
    "a.json": "\ufeff" + json.dumps(ROWS),
    "a.jsonl": LINES,
    "a.ndjson": LINES,
    "lines.json": LINES,
    "list.jsonl": json.dumps(ROWS, indent=1),
    "wide.jsonl": LINES.encode("utf-16"),
    "a.jsonl.gz": gzip.compress(LINES.encode()),
    "a.yaml": "- {id: '007', n: 1}\n- id: a\u2028 b\x85c\n  n: 2\n",
    "a.parquet": parquet(pyarrow.Table.from_pylist(ROWS)),
}


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_dicts_or_models_and_registers_its_file(saved, tmp_path, name):
    with tracking() as inputs:
        rows = load_rows(saved(name, FILES[name]))
    assert (rows, rows.path) == (ROWS, tmp_path / name)
    assert str(tmp_path / name) in inputs
    assert load_rows(name, Row) == [Row(**row) for row in ROWS]


def test_whole_files(saved, tmp_path):
    with tracking() as inputs:
        assert load_json(saved("a.json", '{"a": [1]}')) == {"a": [1]}
        assert load_text(saved("a.txt", "\ufeffa\r\nb\n")) == "a\nb\n"
        assert load_yaml(saved("a.yml", "a: &x {b: 1}\nc: {<<: *x}")) == {
            "a": {"b": 1},
            "c": {"b": 1},
        }
    assert inputs >= {str(tmp_path / name) for name in ("a.json", "a.txt", "a.yml")}


@pytest.mark.parametrize(("encoding", "word"), [("cp1252", "café €"), ("gbk", "你好")])
def test_another_encoding_is_read_once_it_is_named(saved, encoding, word):
    texts = {"a.csv": f"q\n{word}", "a.jsonl": f'{{"q": "{word}"}}', "a.yaml": f"- q: {word}"}
    for name, text in texts.items():
        with pytest.raises(UsageError, match="encoding="):
            load_rows(saved(name, text.encode(encoding)))
        assert load_rows(name, encoding=encoding) == [{"q": word}]
        assert load_text(name, encoding=encoding) == text


class Limits(BaseModel):
    max_cost: int = 0
    tries: int = Field(0, validation_alias=AliasChoices("attempts", "runs"))


class Nested(BaseModel):
    each_step: list[Limits] | None = None
    by_tool: dict[str, Limits] = {}


def test_a_key_fills_its_field_however_it_is_spelt_in_every_format(saved):
    row = {"Max cost": 1, "Runs": 2}
    files = {
        "a.json": json.dumps([row]),
        "a.yaml": "- {MAX-COST: 1, tries: 2, 7: x}",
        "a.csv": "maxCost,attempts\n1,2",
        "a.parquet": parquet(pyarrow.Table.from_pylist([row])),
    }
    limits = Limits(max_cost=1, runs=2)
    for name, content in files.items():
        assert load_rows(saved(name, content), Limits) == [limits], name
    nested = saved("b.jsonl", json.dumps({"eachStep": [row], "ByTool": {"Max cost": row}}))
    assert load_rows(nested, Nested) == [Nested(each_step=[limits], by_tool={"Max cost": limits})]
    with pytest.raises(UsageError, match="no row fills any of the fields"):
        load_rows("a.csv", Nested)


def test_yaml_is_version_1_2(saved):
    found = load_yaml(
        saved("a.yaml", "[no, on, 12:30, 2024-01-02, 1_000, =, 010, 1e3, true, null]")
    )
    assert found == ["no", "on", "12:30", "2024-01-02", "1_000", "=", 10, 1000.0, True, None]


def alias_bomb(use):
    levels = (f"a{n}: &a{n} {use % ', '.join([f'*a{n - 1}'] * 9)}" for n in range(1, 12))
    return "\n".join(["a0: &a0 {x: 1}", *levels])


POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
BAD = {
    "broken.jsonl": ('{"a": 1}\n\n{"a": \n', ", line 3: not valid JSON at column 7"),
    "twice.jsonl": ('{"a": 1, "a": 2}', ", line 1: an object has the key 'a' more than once"),
    "scalar.jsonl": ("{}\n3", ", line 2: row 2 is 3, not a mapping"),
    **{
        f"pointer{suffix}": (POINTER, ": .* `git lfs pull`")
        for suffix in (".csv", ".jsonl.gz", ".yaml", ".parquet", ".xlsx")
    },
    "wrapped.json": ('{"data": []}', ": it holds .* not a list of rows"),
    "deep.json": ("[" * 100_000, ": its values are nested too deeply"),
    "twice.yaml": ("- a: 1\n  a: 2", ", line 2: .*duplicate key"),
    "two.yaml": ("- a: 1\n---\n- a: 2", ", line 2: .*single document"),
    "code.yaml": ("- !!python/name:os.getcwd", ", line 1: not valid YAML"),
    "tag.yaml": ("- a: !!int x", ": not valid YAML"),
    "aliases.yaml": (alias_bomb("[%s]"), ": its aliases expand to more than 256 MB"),
    "merges.yaml": (alias_bomb("{<<: [%s]}"), ": its aliases expand"),
    "cycle.yaml": ("&a [*a]", ": its aliases expand"),
    "long.yaml": ("#" * (2**24 + 1), ": YAML is limited to 16 MB"),
    "cut.jsonl.gz": (FILES["a.jsonl.gz"][:-9], " cannot be read"),
    "bomb.csv.gz": (gzip.compress(b"a" * 2**20) * 5000, ": .* limit of 256 MB"),
    "text.parquet": ("a,b", ": not valid Parquet"),
    "empty.parquet": (
        parquet(pyarrow.table({"a": pyarrow.nulls(2**25 + 1)})),
        ": .* limit of 256 MB",
    ),
    "text.xlsx": ("a,b", ": not a valid .xlsx workbook"),
    "sheet.numbers": ("", ": the format is told by the suffix"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input_is_refused_with_its_name_and_cause(saved, name):
    content, message = BAD[name]
    with pytest.raises(UsageError, match=f"^{name}{message}"):
        load_rows(saved(name, content))


def test_a_missing_file_says_where_paths_start(saved, tmp_path):
    with pytest.raises(UsageError, match=f"data/a.csv: no such file. Paths start at {tmp_path}"):
        load_rows("data/a.csv")


@given(st.lists(st.dictionaries(st.text(), st.text() | st.integers() | st.none()), max_size=5))
def test_any_json_lines_come_back(tmp_path_factory, rows):
    file = tmp_path_factory.getbasetemp() / "rows.jsonl"
    file.write_bytes("\n".join(json.dumps(row, ensure_ascii=False) for row in rows).encode())
    assert load_rows(file) == rows


def test_text_formats_and_the_adapters_import_nothing_heavy(saved, tmp_path):
    program = f"""
import sys
from evalyard import adapters
from evalyard.datasets import load_rows
load_rows({saved("a.csv", "a,b")!r}), load_rows({saved("a.jsonl", "{}")!r})
[getattr(adapters, name) for name in adapters.__all__ if name.startswith("from_")]
adapters.chat_agent("http://127.0.0.1:1"), adapters.simulated_user("Get a refund.")
print(sorted({{"pyarrow", "ruamel", "httpx", "openai", "anthropic", "agents"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path) == b"[]\n"
