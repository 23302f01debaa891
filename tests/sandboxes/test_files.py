import re

import pytest

from evalyard.model.errors import SandboxError
from evalyard.sandboxes.workspace import copy_workspace

pytestmark = pytest.mark.parametrize("kind", ["local"], indirect=True)


async def listing(sandbox):
    return (await sandbox.run_shell("find . ! -type d | sort")).stdout.split()


async def test_a_folder_arrives_without_what_is_private_or_outside(sandbox, project, tmp_path):
    project.write({".env": "", "run.sh": "echo ran", "a.log": "", "store/x": "", "sub/b.txt": "b"})
    (project.root / "run.sh").chmod(0o755)
    (tmp_path / "outside").write_text("")
    (project.root / "out").symlink_to(tmp_path / "outside")
    (project.root / "in").symlink_to(project.root / "sub" / "b.txt")
    sandbox.private.append(project.root / "store")
    await sandbox.upload_directory(".", "to", ignore=["*.log"])
    assert await listing(sandbox) == ["./to/in", "./to/run.sh", "./to/sub/b.txt"]
    assert (await sandbox.run_shell("to/run.sh; cat to/in")).stdout == "ran\nb"
    with pytest.raises(FileNotFoundError, match="no folder"):
        await sandbox.upload_directory("missing")


async def test_the_workspace_leaves_out_secrets_evals_and_git(sandbox, project):
    names = [".env.local", "app/.env", "app/main.py", "evals/x_eval.py", ".git/HEAD", ".evalyard/x"]
    project.write(dict.fromkeys(names, ""))
    await copy_workspace(sandbox, ".")
    assert await listing(sandbox) == ["./app/main.py"]


async def test_bad_arguments_are_refused_by_name(sandbox):
    for path in ("/absolute", "../up", "a/../..", ""):
        with pytest.raises(ValueError, match="must be relative"):
            await sandbox.write_files({path: ""})
    with pytest.raises(TypeError, match="timeout"):
        await sandbox.run_shell("true", timout=1)
    with pytest.raises(TypeError, match="a program and a list"):
        await sandbox.run_command("ls", "-l")
    for option in ({"timeout": "5"}, {"stdin": None}):
        with pytest.raises(TypeError, match="A command's"):
            await sandbox.run_shell("true", **option)
    for files in ({"ab": ""}, [{"path": "a", "content": ""}]):
        with pytest.raises(TypeError, match="SandboxFile"):
            await sandbox.upload_files(files)
    await sandbox.upload_file("~/$HOME", "")
    assert await listing(sandbox) == ["./~/$HOME"]


async def test_sources_come_in_one_call(sandbox):
    await sandbox.write_files(
        {"a.py": "x = '#1'  # eval\n", "b/c.ts": "go() // eval\n", "node_modules/d.js": "", "e": ""}
    )
    sources = await sandbox.read_source_files()
    assert [file.path for file in sources] == ["a.py", "b/c.ts"]
    assert "eval" in sources.text()
    assert sources.code().split() == ["x", "=", "'#1'", "go()"]
    assert sources.file_matching(re.compile(r"go\(")).path == "b/c.ts"
    assert sources.file_matching_all(["x =", "go"]) is None
    assert sources.has_path("c.ts")
    assert await sandbox.read_source_files(extensions=["rs"]) == ()
    assert len(await sandbox.read_source_files(extensions=["*.py", ".ts"])) == 2


async def test_a_script_that_no_bash_ran_has_no_exit_code(sandbox):
    assert (await sandbox.run_shell("no-such-program")).exit_code == 127
    with pytest.raises(SandboxError, match="no bash"):
        await sandbox.run_shell("true", env={"PATH": "/nowhere"})
