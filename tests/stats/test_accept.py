"""Acceptances of single assertions, in their file, and what edits and upgrades do to them."""

import json

import pytest

from evalyard.model.errors import UsageError
from evalyard.project.digests import digest_of_value
from evalyard.project.source_code import code_digest, eval_hash
from evalyard.results import Results
from evalyard.results.analysis.accept import accept, acceptances
from evalyard.results.analysis.accepted_file import FILE
from tests.stats.test_scores import IDS, add, soft

SOURCE = """\
from evalyard import define_eval, EvalContext
import re
@define_eval
async def test(t):
    t.check(t.reply, includes("sorry"))
    for tool in ("refund", "cancel"):
        t.not_called_tool(tool)
"""
REFORMATTED = '''\
"""Late orders."""
import re

from evalyard import EvalContext, define_eval


@define_eval
async def test(t):
    """It apologises."""
    t.check(  # The words matter.
        t.reply,
        includes('sorry'),
    )
    for tool in 'refund', 'cancel':
        t.not_called_tool(tool)  # Nor this.
'''


def night(nights, failed, *, source=SOURCE, hashed=None, **options):
    """Stores a run of the eval "1.0" whose assertions fail where `failed` has an x."""
    lines = source.split("\n")
    check, loop = (
        next(n for n, text in enumerate(lines, 1) if part in text) for part in ("t.ch", "t.no")
    )
    assertions = [
        {
            "name": "check",
            "severity": "gate",
            "status": "failed" if mark == "x" else "passed",
            "loc": {"file": "late_eval.py", "line": line},
        }
        for mark, line in zip(failed, (check, loop, loop), strict=True)
    ]
    hashed = hashed or eval_hash(code_digest(source), digest_of_value({}), None)
    fields = {"1.0": {"assertions": assertions, "eval_file": "late_eval.py", "eval_hash": hashed}}
    letter = "F" if "x" in failed else "P"
    options = {"reruns": {"1.0": "F"}, "sources": {"late_eval.py": source}} | options
    nights.add({"1.0": letter}, fields=fields, **options)
    return nights.summary()


def accepting(project, nights, filters=("1.0",)):
    with Results(nights.store) as results:
        accept(results, project.root, filters)
    return (project.root / FILE).read_text()


def test_an_acceptance_covers_only_the_assertions_that_failed(project, nights):
    night(nights, "xx.")
    assert "- t.check(t.reply, includes('sorry'))\n" in accepting(project, nights)
    assert night(nights, "xx.").exit_code == night(nights, ".x.").exit_code == 0
    broken = night(nights, "xxx")
    assert (broken.exit_code, broken.regressed) == (1, ("1.0",))
    said = "1.0 failed an assertion that was not accepted: t.not_called_tool(tool) #2"
    assert said in broken.experiments[0].sentences
    assert night(nights, "xx.").exit_code == 0


def test_a_new_failure_that_a_rerun_shows_to_be_flaky_is_excused(project, nights):
    night(nights, "x..")
    accepting(project, nights)
    summary = night(nights, "xx.", reruns={"1.0": "P"})
    assert (summary.exit_code, summary.experiments[0].known_failures) == (0, 1)


def test_comments_and_formatting_void_nothing_but_an_edit_does(project, nights):
    night(nights, "x..")
    accepting(project, nights)
    assert night(nights, "x..", source=REFORMATTED).exit_code == 0
    assert night(nights, "x..", source=SOURCE.replace("cancel", "delete")).exit_code == 1


def test_a_tools_docstring_is_code():
    tool = 'def refund():\n    """{}"""\n'
    assert code_digest(tool.format("Pays back.")) == code_digest(tool.format("Pays\n    back. "))
    assert code_digest(tool.format("Pays back.")) != code_digest(tool.format("Never call this."))


def test_the_hash_in_a_committed_file_is_the_same_in_every_python():
    assert code_digest(SOURCE) == "02002259873408caefbc"


def test_the_first_releases_history_and_acceptances_carry_over(project, nights):
    for _ in range(3):
        night(nights, "...", hashed="old")
    assert night(nights, "x..", source=REFORMATTED).regressed == ("1.0",)
    night(nights, "x..", hashed="old")
    old = {"experiment": "baseline", "eval_id": "1.0", "eval_hash": "old", "run_id": "r005"}
    nights.store.place.write("accepted/1.json", json.dumps({"accepted": [old]}).encode())
    assert night(nights, "x..", source=REFORMATTED).exit_code == 0
    assert night(nights, "xx.", source=REFORMATTED).exit_code == 1
    night(nights, "...")
    text = accepting(project, nights)
    assert "includes('sorry')" in text and "not_called_tool" not in text
    (project.root / FILE).write_text(text.replace("- t.check(", "# t.check("))
    with Results(nights.store) as results:
        assert acceptances(results, project.root, "baseline")["1.0"].assertions == ()


def test_the_file_keeps_its_comments_and_a_mistake_in_it_is_named(project, nights):
    night(nights, "x..")
    file = project.root / FILE
    text = accepting(project, nights).replace("'1.0':", "'1.0':  # Until May.")
    file.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    night(nights, ".x.")
    text = accepting(project, nights)
    assert "# Until May." in text and "includes('sorry')" in text and "not_called_tool" in text
    for wrong, said in [("<<<<<<< HEAD\n" + text, "cannot be read"), ("evls: 1", "unknown field")]:
        file.write_text(wrong)
        with pytest.raises(UsageError, match=said):
            accepting(project, nights)
        assert file.read_text() == wrong


def test_a_fall_of_a_score_fails_confirm_until_it_is_accepted(project, nights):
    add(nights, soft("recall", 1.0), ids=IDS[:12])
    for _ in range(2):
        add(nights, soft("recall", 0.2), ids=IDS[:12], reruns={})
        assert nights.summary().exit_code == 1
        assert "Worse: recall 1.000 to 0.200" in "\n".join(nights.latest().sentences)
    accepting(project, nights, None)
    add(nights, soft("recall", 0.2), ids=IDS[:12], reruns={})
    assert nights.summary().exit_code == 0
