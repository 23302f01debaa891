import csv
import io
from datetime import datetime

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, create_model

from evalyard.datasets import load_json, load_rows
from evalyard.model.errors import UsageError

CLEAN = [{"id": "007", "text": "late, again"}, {"id": "8", "text": "a\u2028b"}]


def test_csv_spectrum(data):
    files = sorted((data / "csv-spectrum").glob("*.csv"))
    assert len(files) == 11
    for file in files:
        assert load_rows(file) == load_json(file.with_suffix(".json")), file.name


@pytest.mark.parametrize(
    "text",
    [
        'id,text\n007,"late, again"\n8,a\u2028b',
        '\ufeffid,text\r\n007,"late, again"\r\n8,a\u2028b\r\n',
        'id,text\r007,"late, again"\r8,a\u2028b\r',
        "id;text\n007;late, again\n8;a\u2028b\n",
        "id\ttext\n007\tlate, again\n8\ta\u2028b\n",
        "id\ttext\r\n007\tlate, again\r\n8\ta\u2028b\r\n".encode("utf-16"),
        "sep=:\nid:text\n007:late, again\n8:a\u2028b\n",
        '\nid,text\n\n007,"late, again"\n , \n8,a\u2028b\n,\n',
        ' id ,text \n007,"late, again"\n8,a\u2028b\n',
        'id, text\n007, "late, again"\n8, a\u2028b\n',
        'id,text,\n007,"late, again",\n8,a\u2028b,\n',
        'Tickets\n\nid,text\n007,"late, again"\n8,a\u2028b\n',
        'Tickets,\nid,text\n007,"late, again"\n8,a\u2028b\n',
        'Support tickets\nid,text\n007,"late, again"\n8,a\u2028b\n',
        "Tickets, March\nid;text\n007;late, again\n8;a\u2028b\n",
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_rows(saved, text):
    assert load_rows(saved("cases.csv", text)) == CLEAN


@pytest.mark.parametrize(
    ("name", "text", "rows"),
    [
        ("a.csv", "q\nhi there\nfoo; bar\n", [{"q": "hi there"}, {"q": "foo; bar"}]),
        ("a.csv", 'q\n"a, b"\n"c; d"\n', [{"q": "a, b"}, {"q": "c; d"}]),
        (
            "a.csv",
            "my id,b\nx;y,1\nz;w,2\n",
            [{"my id": "x;y", "b": "1"}, {"my id": "z;w", "b": "2"}],
        ),
        ("a.csv", ",a\n0, x \n", [{"": "0", "a": " x "}]),
        ("a.csv", "land,2023\nNO,5\n", [{"land": "NO", "2023": "5"}]),
        ("a.csv", "0,1\n5,6\n", [{"0": "5", "1": "6"}]),
        ("a.csv", "q,A,B\nWhich one?,A,C\n", [{"q": "Which one?", "A": "A", "B": "C"}]),
        ("a.csv", "How was your day?\nIt was fine.\n", [{"How was your day?": "It was fine."}]),
        ("a.csv", "a,b\n1,\n", [{"a": "1", "b": ""}]),
        ("a.csv", "a\n" + "x" * 200_000, [{"a": "x" * 200_000}]),
        ("a.TSV", "a\tb, c\n1\t2, 3\n", [{"a": "1", "b, c": "2, 3"}]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_data_is_not_taken_for_layout(saved, name, text, rows):
    assert load_rows(saved(name, text)) == rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n3,4,5\n", "line 3: the header names 2 columns and this row has 3"),
        ('a,b\n"1\n1",2\n3\n', "line 4: the header names 2 columns and this row has 1"),
        ("Old tickets\n\na;b\n1;2;3\n4;5\n", "line 4: the header names 2"),
        ('a,b\n1,"never closed\n2,x\n', "line 2: a quote is out of place"),
        ("a,b,a\n1,2,3\n", "line 1: 2 columns are named 'a'"),
        ("a;b,c\n1;2,3\n", "line 1: both ',' and ';' split every row"),
        ("question\nHello,world\nHi,there\n", "line 2: .* a title or the header"),
        ("user question\nHello, world\nHi, there\n", "line 2: .* a title or the header"),
        ("user question\nHi\nHello,world\n", "line 3: .* a title or the header"),
        ("The capital of Norway is,Oslo,Rome,A\nTwo and two make,3,4,B\n", "line 1: .* columns="),
        ("What is 1+1?,two\nWho are you?,me\n", "line 1: the first row looks like data"),
        ("1,hello\n2,goodbye\n", "line 1: the first row looks like data"),
        ("I loved this film,good\nDull,bad\nFun,good\n", "line 1: the first row looks like data"),
        ("id,text\nx,Hi\nid,text\ny,Ho\n", "line 3: this row repeats the header"),
        ("a,b\ncafé,1\n".encode("cp1252"), "line 2: the text is not UTF-8"),
        ("a,b\0\n1,2\n", "line 1: it holds a NUL"),
    ],
)
def test_an_ambiguous_file_is_refused_with_its_name_line_and_cause(saved, text, message):
    with pytest.raises(UsageError, match=f"^cases.csv, {message}"):
        load_rows(saved("cases.csv", text))


class Case(BaseModel):
    id: str
    amount: float | None
    tries: int = 3


def test_a_model_types_cells_and_blank_ones_fall_back(saved):
    rows = load_rows(saved("a.csv", "id,amount,tries\n007,1.234,1\n,,\n8,,\n"), Case)
    assert rows == [Case(id="007", amount=1.234, tries=1), Case(id="8", amount=None, tries=3)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,amount\n1,2\n2,lots\n", "line 3: in row 2, amount is 'lots'"),
        ("id;amount\n1;12,5\n", "line 2: in row 1, amount is '12,5'"),
        ("id;amount\n1;1.234\n", "line 2: .* thousands or decimals"),
        ("id,amount,tries\n1,2,1.23457E+11\n", "line 2: in row 1, tries is '1.23457E"),
        ("id,amount,tries\n1,2,2.5E+00\n", "line 2: in row 1, tries is"),
        ("id,amount\n,[kg]\n1,2\n", "line 2: in row 1, amount is '.kg.'"),
        ("id,price\n1,2\n", "line 2: in row 1, the field 'amount' is required"),
    ],
)
def test_a_cell_that_the_model_cannot_type_is_named(saved, text, message):
    with pytest.raises(UsageError, match=message):
        load_rows(saved("a.csv", text), Case)


cells = st.text(st.characters(codec="utf-8", exclude_characters="\0") | st.sampled_from(',;\t"\n'))


@given(
    st.lists(st.tuples(cells, cells), max_size=6),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_the_csv_module_writes_comes_back(tmp_path_factory, pairs, delimiter, quoting):
    rows = [{"id": f"r{n}", "a": a, "b": b} for n, (a, b) in enumerate(pairs)]
    text = io.StringIO()
    writer = csv.DictWriter(text, ["id", "a", "b"], delimiter=delimiter, quoting=quoting)
    writer.writeheader()
    writer.writerows(rows)
    file = tmp_path_factory.getbasetemp() / "written.csv"
    file.write_bytes(text.getvalue().encode())
    assert load_rows(file) == rows


@given(st.text('ab1 ,;\t"\r\n', max_size=40))
def test_any_text_gives_rows_or_a_usage_error(tmp_path_factory, text):
    file = tmp_path_factory.getbasetemp() / "noise.csv"
    file.write_bytes(text.encode())
    try:
        assert len({tuple(row) for row in load_rows(file)}) <= 1
    except UsageError as error:
        assert "noise.csv, line " in str(error)


def test_a_spreadsheets_day_number_is_not_read_as_a_time_in_1970(saved):
    class Ticket(BaseModel):
        opened: datetime

    assert load_rows(saved("a.csv", "id,opened\n1,1705276800\n"), Ticket)[0].opened.year == 2024
    with pytest.raises(UsageError, match=r"line 2.*opened is '45306\.5'.*day number"):
        load_rows(saved("a.csv", "id,opened\n1,45306.5\n"), Ticket)


def test_a_column_fills_its_field_whatever_its_case(saved):
    class Case(BaseModel):
        id: str
        limit: int = 1

    assert load_rows(saved("a.csv", "ID,Limit\n007,5\n"), Case) == [Case(id="007", limit=5)]
    spaced = create_model("Spaced", max_cost=(int, 0))
    assert load_rows(saved("b.csv", "Max. cost ($)\n5\n"), spaced) == [spaced(max_cost=5)]
    assert load_rows(saved("a.csv", "ID,id\nx,007\n"), Case) == [Case(id="007")]
    with pytest.raises(UsageError, match="differ only in case"):
        load_rows(saved("a.csv", "ID,Id\nx,007\n"), Case)


def test_no_row_is_refused_for_what_it_might_mean(saved):
    rows = load_rows(saved("a.csv", "a,b,expected\n,,error\n1,2,3\n4,5,9\nsum,,0\n"))
    assert [row["expected"] for row in rows] == ["error", "3", "9", "0"]


def test_an_integer_may_be_in_scientific_notation(saved):
    [row] = load_rows(saved("a.csv", "id,amount,tries\n3E+00,,3E+00\n"), Case)
    assert row == Case(id="3E+00", amount=None, tries=3)


def test_options_settle_what_is_ambiguous(saved):
    rows = [{"q": "Why?", "a": ""}, {"q": "1, or 2?", "a": "B"}]
    for text in ('Why?,\n"1, or 2?",B\n', "Why?;\n1, or 2?;B", 'Q,A\nWhy?,\n"1, or 2?",B'):
        assert load_rows(saved("a.csv", text), columns=["q", "a"]) == rows
    assert load_rows(saved("a.csv", "a;b\nc;d"), columns=["q"]) == [{"q": "a;b"}, {"q": "c;d"}]
    assert load_rows(saved("a.csv", "a;b,c\n1;2,3\n"), delimiter=";") == [{"a": "1", "b,c": "2,3"}]
    slips = {"columns": "ab", "delimiter": "tab", "encoding": "klingon", "sheet": "A", "sep": ";"}
    for name, value in slips.items():
        with pytest.raises(UsageError, match=name):
            load_rows("a.csv", **{name: value})


def test_a_workbook_reads_as_its_csv_would(saved, tmp_path):
    book = openpyxl.Workbook()
    for cells in ([], ["Tickets"], [], ["ID", "Amount", "Tries"], ["007", 0.1 + 0.2, 2], [8]):
        book.active.append(cells)
    notes = book.create_sheet("Notes")
    book.save(tmp_path / "a.xlsx")
    assert load_rows("a.xlsx")[0] == {"ID": "007", "Amount": "0.3", "Tries": "2"}
    assert load_rows("a.xlsx", Case) == [
        Case(id="007", amount=0.3, tries=2),
        Case(id="8", amount=None),
    ]

    notes.append([datetime(2024, 1, 31, 9, 30), "#N/A"])
    book.save(tmp_path / "a.xlsx")
    for sheet in (None, "Nope"):
        with pytest.raises(UsageError, match=r"\['Sheet', 'Notes'\]. Name one with sheet="):
            load_rows("a.xlsx", sheet=sheet)
    rows = load_rows("a.xlsx", sheet="Notes", columns=["at", "n"])
    assert rows == [{"at": "2024-01-31 09:30:00", "n": "#N/A"}]
