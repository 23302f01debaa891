"""An uploaded clone holds its past and nothing later."""

import pytest

from tests.repositories import commit, git

pytestmark = pytest.mark.parametrize("kind", ["local"], indirect=True)
EVERYTHING = "git cat-file --batch-all-objects --batch | cat - $(find .git -type f)"


@pytest.fixture
def origin(root):
    folder = root / "origin"
    commit(folder, "First", {"a.txt": "one\n"})
    git(folder, "tag", "--annotate", "--message=Old", "v1")
    git(folder, "checkout", "--quiet", "-b", "side")
    commit(folder, "LATER aside", {"b.txt": "LATER\n"})
    git(folder, "checkout", "--quiet", "main")
    commit(folder, "Second", {"a.txt": "two\n"})
    commit(folder, "LATER fix", {"a.txt": "LATER\n"})
    git(folder, "tag", "LATER")
    return folder


async def said(sandbox, script, cwd=None):
    done = await sandbox.run_shell(script, cwd=cwd)
    assert done.exit_code == 0, done.stderr
    return done.stdout


async def test_no_trace_of_the_future_arrives_and_the_present_is_whole(sandbox, root, origin):
    git(root, "clone", "--quiet", "origin", "clone")
    clone = root / "clone"
    git(clone, "remote", "set-url", "origin", "https://LATER@example.com/x")
    (clone / "a.txt").write_text("LATER, stashed\n")
    git(clone, "stash")
    git(clone, "reset", "--quiet", "--hard", "HEAD~")
    (clone / "staged.txt").write_text("staged\n")
    git(clone, "add", "staged.txt")
    git(origin, "worktree", "add", "--quiet", "--detach", root / "outer/tree", "HEAD~")
    git(root, "clone", "--quiet", "--depth=2", origin.as_uri(), "outer/shallow")
    git(root / "outer/shallow", "checkout", "--quiet", "HEAD~")
    git(root, "init", "--quiet", "outer/unborn")

    await sandbox.upload_directory("clone", "clone")
    await sandbox.upload_directory("outer")
    for folder, log in {
        "clone": "Second First",
        "tree": "Second First",
        "shallow": "Second",
    }.items():
        assert "LATER" not in await said(sandbox, EVERYTHING, folder)
        assert (await said(sandbox, "git fsck >&2 && git log --format=%s", folder)).split() == (
            log.split()
        )
    state = await said(sandbox, "git status --short --branch; git describe --abbrev=0", "clone")
    assert state == "## main\nA  staged.txt\nv1\n"
    assert await said(sandbox, "git status --short", "unborn") == ""


async def test_the_whole_history_or_none_can_be_asked_for(sandbox, origin):
    git(origin, "checkout", "--quiet", "HEAD~")
    await sandbox.upload_directory("origin", "all", later_history=True)
    await sandbox.upload_directory("origin", "none", ignore=[".git"])
    assert await said(sandbox, "git show main:a.txt; ls -A ../none", "all") == "LATER\na.txt\n"
