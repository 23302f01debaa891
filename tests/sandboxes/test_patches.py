"""Patches, held against git."""

import subprocess

from hypothesis import given
from hypothesis import strategies as st

from evalyard.sandboxes.diff import patches
from tests.support import needs

files = st.lists(st.sampled_from([b"a\n", b"b\n", b"c\r\n", b"+\n", b"\n", b"d"]), max_size=30)


@needs("git")
@given(files.map(b"".join), files.map(b"".join))
def test_git_turns_the_old_file_into_the_new(tmp_path_factory, old, new):
    (file := tmp_path_factory.mktemp("patched") / "f").write_bytes(old)
    if hunks := patches.hunks(old, new):
        patch = f"--- a/f\n+++ b/f\n{hunks}".encode()
        subprocess.run(["git", "apply"], input=patch, cwd=file.parent, check=True)
    assert file.read_bytes() == new


def test_a_large_file_with_every_other_line_changed():
    old = [f"row {number}\n" for number in range(40_000)]
    new = [line if number % 2 else line.upper() for number, line in enumerate(old)]
    assert patches.added_text("".join(old).encode(), "".join(new).encode()) == "".join(new[::2])
