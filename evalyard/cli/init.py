"""`evalyard init`."""

import shutil
from pathlib import Path

from evalyard.cli.options import ProjectOption
from evalyard.model.errors import UsageError

_STARTER = Path(__file__).with_name("starter")


def command(*, project: ProjectOption = None) -> int:
    """Write a small project that runs at once. No file is overwritten."""
    root = project or Path()
    for source in sorted(_STARTER.rglob("*.py")):
        target = root / source.relative_to(_STARTER)
        if target.exists() or target.is_symlink():
            print(f"kept     {target}")
            continue
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
        except OSError as error:
            raise UsageError(f"Cannot write {target}: {error.strerror}.") from error
        print(f"created  {target}")
    print(f"\nNext: evalyard run{f' --project {project}' if project else ''}")
    return 0
