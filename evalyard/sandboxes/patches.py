"""What changed between two versions of a file, as a unified patch and as added lines."""

import difflib
import io
from collections import Counter

from evalyard.sandboxes.checkpoints import Version

PATCH_LIMIT = 2**20


def is_storable(content: bytes) -> bool:
    """False for a binary file and for one over 1 MiB."""
    return len(content) <= PATCH_LIMIT and b"\0" not in content


def header(path: str, old: Version | None, new: Version | None) -> str:
    lines = []
    if old and new and old.mode != new.mode:
        lines += [f"old mode {old.mode:o}", f"new mode {new.mode:o}"]
    shown = path.replace("\n", "\\n")
    lines += [f"--- a/{shown}" if old else "--- /dev/null"]
    lines += [f"+++ b/{shown}" if new else "+++ /dev/null"]
    return "".join(f"{line}\n" for line in lines)


def hunks(old: bytes, new: bytes) -> str:
    unfinished = "\n\\ No newline at end of file\n"
    return "".join(line if line.endswith("\n") else line + unfinished for line in _diff(old, new))


def added_text(old: bytes, new: bytes) -> str:
    """The lines that `new` adds. In a binary or large file, one that only moved is not added."""
    if old and is_storable(old) and is_storable(new):
        return "".join(line[1:] for line in _diff(old, new) if line.startswith("+"))
    if old:
        surplus = Counter(io.BytesIO(new)) - Counter(io.BytesIO(old))
        new = b"".join(line for line in io.BytesIO(new) if line in surplus)
    return new.decode(errors="replace")


def _diff(old: bytes, new: bytes) -> list[str]:
    before, after = (io.BytesIO(content).readlines() for content in (old, new))
    lines = list(difflib.diff_bytes(difflib.unified_diff, before, after))[2:]
    return [line.decode(errors="replace") for line in lines]
