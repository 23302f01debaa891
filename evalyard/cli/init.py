"""`evalyard init`."""

import shutil
from pathlib import Path

from evalyard.cli.options import ProjectOption
from evalyard.model.errors import UsageError

_STARTER = Path(__file__).with_name("starter")


def command(*, project: ProjectOption = None) -> int:
    """Write a small project that runs at once, and add to AGENTS.md. Nothing is overwritten."""
    root = project or Path()
    try:
        for source in sorted(_STARTER.rglob("*.py")):
            target = root / source.relative_to(_STARTER)
            print(f"{_copy(source, target):<9}{target}")
        target = root / "AGENTS.md"
        print(f"{_add_section(target):<9}{target}")
    except OSError as error:
        raise UsageError(f"Cannot write {target}: {error.strerror}.") from error
    print(f"\nNext: evalyard run{f' --project {project}' if project else ''}")
    return 0


def _copy(source: Path, target: Path) -> str:
    if target.exists() or target.is_symlink():
        return "kept"
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    return "created"


def _add_section(file: Path) -> str:
    """Appends the section for coding agents, once. The bytes that are there stay as they are."""
    source = _STARTER / "agents-section.md"
    if not file.exists():
        return _copy(source, file)
    old, lines = file.read_bytes(), source.read_bytes().splitlines()
    if b"\0" in old:  # The section is ASCII, which suits any encoding but UTF-16 and UTF-32.
        raise UsageError(f"{file} is not UTF-8. Save it as UTF-8, and run `evalyard init` again.")
    if lines[0] in old:
        return "kept"
    newline = b"\r\n" if b"\r\n" in old else b"\n"
    gap = b"" if not old else newline if old.endswith(newline) else newline * 2
    with file.open("ab") as stream:
        stream.write(gap + newline.join(lines) + newline)
    return "added to"
