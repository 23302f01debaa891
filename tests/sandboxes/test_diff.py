import json
import re

import pytest

from evalyard.expect import includes
from evalyard.model.errors import AuthoringError, SandboxError
from evalyard.sandboxes.diff.changes import Changes
from tests.sandboxes.trials import attempt, statuses
from tests.support import needs

isolated = pytest.mark.parametrize("kind", ["local", "docker"], indirect=True)
only_local = pytest.mark.parametrize("kind", ["local"], indirect=True)

GIT = "git -c user.name=a -c user.email=a@example.com"
COMMIT = f"git add -A && {GIT} commit -qm work"
STEPS = [
    ("touch fixture; cp fixture copy; mv copy fixture", {}),
    (f"echo b >>edited && {COMMIT}", {"edited": "modified"}),
    ("echo '*' >.gitignore; echo x >unseen", {".gitignore": "added", "unseen": "added"}),
    ("rm -rf .git; echo c >>edited", {"edited": "modified"}),
    (f"git init -q inner && cd inner && echo x >f && {COMMIT}", {"inner/f": "added"}),
    ("mv old new", {"old": "deleted", "new": "added"}),
    ("chmod +x script", {"script": "modified"}),
    (r"printf '\0\377' >binary", {"binary": "added"}),
    ("ln -s nowhere link; ln -s inner folder", {"link": "added", "folder": "added"}),
    ("ln -sfn elsewhere link", {"link": "modified"}),
    ("touch 'a b' $'a\\nb' café ./-x", dict.fromkeys(["a b", "a\nb", "café", "-x"], "added")),
    ("cp -p size /tmp/was; echo 2 >size; touch -r /tmp/was size", {"size": "modified"}),
    ("ln fixture hard; mkfifo pipe; mkdir empty", {"hard": "added"}),
    ("rm new; mkdir new; touch new/f", {"new": "deleted", "new/f": "added"}),
    ("mkdir -p node_modules inner/__pycache__; touch node_modules/x inner/__pycache__/y", {}),
]


@isolated
@needs("git")
async def test_nothing_that_the_agent_does_hides_a_change_or_makes_one_up(sandbox):
    await sandbox.write_files(dict.fromkeys(["fixture", "edited", "old", "script", "size"], "1\n"))
    assert (await sandbox.run_shell(f"git init -q && {COMMIT}")).exit_code == 0
    for script, expected in STEPS:
        changes = Changes(sandbox)
        async with changes.during_send():
            done = await sandbox.run_shell(script)
        assert done.exit_code == 0, done.stderr
        assert {file.path: file.change for file in changes.files()} == expected, script


@isolated
async def test_the_diff_is_the_net_effect_of_the_sends_alone(sandbox):
    async def test(t):
        await t.sandbox.write_files({"a": "one\n", "gone": "old secret\n", "same": "x\n"})
        assert t.sandbox.diff.is_empty()
        await t.send("echo two >>a; rm gone; touch scratch; echo y >same")
        await t.sandbox.run_shell("echo hidden >by_the_eval")
        await t.send(r"rm scratch; echo x >same; printf '\0in binary' >b; false")
        await t.send("{ seq 200000; echo in large; } >large")
        diff = t.sandbox.diff
        assert diff.get("a") == "--- a/a\n+++ b/a\n@@ -1 +1,2 @@\n one\n+two\n"
        assert diff.content(f"{t.sandbox.workdir}/./a") == "one\ntwo\n"
        assert [diff.get(path) for path in ("same", "scratch", "by_the_eval")] == [None] * 3
        assert "binary or over 1 MiB" in diff.get("b")
        assert diff.matches("in large")
        assert diff.matches(re.compile("^two$"))
        assert not diff.matches(re.compile("^one"))
        t.sandbox.file_changed("a")
        t.sandbox.file_changed("gone")
        t.sandbox.file_deleted("gone")
        t.sandbox.file_deleted("a")
        t.sandbox.not_in_diff("old secret")
        t.sandbox.not_in_diff("in binary")
        t.sandbox.no_failed_shell_commands()
        t.check(t.sandbox.file("a"), includes("two"))
        t.check(t.sandbox.file("gone"), includes("old"))
        results = await t.sandbox.run_shell('cat "$EVALYARD_RESULTS"')
        assert json.loads(results.stdout)["o11y"]["total_turns"] == 3
        assert (await t.sandbox.run_shell("ls -A")).stdout.split() == [
            *("a", "b", "by_the_eval", "large", "same")
        ]

    assertions = await attempt(sandbox, test)
    assert [one.status for one in assertions] == ["passed", "failed"] * 3 + [
        *("failed", "passed", "failed")
    ]
    assert "gone was deleted" in assertions[1].detail


@only_local
async def test_a_diff_that_was_not_captured_is_never_empty(sandbox, monkeypatch):
    monkeypatch.setattr("evalyard.sandboxes.diff.checkpoints.FILE_LIMIT", 2)

    async def test(t):
        t.sandbox.protect("a")
        await t.send("touch a b c")
        t.sandbox.not_in_diff("a")
        t.sandbox.file_changed("a")
        with pytest.raises(SandboxError, match="could not be captured"):
            t.sandbox.diff.is_empty()

    assert {one.status for one in await attempt(sandbox, test)} == {"unavailable"}


@only_local
async def test_an_authors_slips_are_named_and_never_pass(sandbox):
    async def test(t):
        for call, argument, complaint in [
            (t.sandbox.file_changed, "node_modules/x.js", "diff_ignore"),
            (t.sandbox.file_deleted, "../x", "inside the workdir"),
            (t.sandbox.not_in_diff, "", "empty string"),
            (t.sandbox.protect, ["tests"], "globs"),
            (t.sandbox.protect, "*.{py,js}", "one for each choice"),
            (t.sandbox.protect, "node_modules/", "diff_ignore"),
            (t.sandbox.protect, "/tests", "inside the workdir"),
        ]:
            with pytest.raises(AuthoringError, match=complaint):
                call(argument)
        t.sandbox.not_in_diff("x")
        t.sandbox.protect("x")

    assert statuses(await attempt(sandbox, test)) == [
        ("not_in_diff", "unavailable"),
        ("protect", "unavailable"),
    ]

    async def forgetful(t):
        t.sandbox.write_files({"a": ""})

    with pytest.raises(AuthoringError, match=r"t\.sandbox\.write_files was never awaited"):
        await attempt(sandbox, forgetful)
