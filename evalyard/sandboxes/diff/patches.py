"""What changed between two versions of a file, as a unified patch and as added lines."""

import difflib
import io
from collections import Counter
from collections.abc import Iterator

from evalyard.sandboxes.diff.checkpoints import Version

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


def _diff(old: bytes, new: bytes) -> Iterator[str]:
    before, after = (io.BytesIO(content).readlines() for content in (old, new))
    for hunk in _Alignment(before, after).get_grouped_opcodes():
        first, last = hunk[0], hunk[-1]
        yield f"@@ -{_span(first[1], last[2])} +{_span(first[3], last[4])} @@\n"
        for kind, old_start, old_end, new_start, new_end in hunk:
            yield from _marked(" " if kind == "equal" else "-", before[old_start:old_end])
            if kind != "equal":
                yield from _marked("+", after[new_start:new_end])


class _Alignment(difflib.SequenceMatcher[bytes]):
    """difflib's own search takes minutes on a large file with many small changes."""

    def __init__(self, before: list[bytes], after: list[bytes]) -> None:
        super().__init__(a=(), b=())
        numbers: dict[bytes, int] = {}
        self._sides = [[numbers.setdefault(it, len(numbers)) for it in s] for s in (before, after)]

    def get_matching_blocks(self) -> list[difflib.Match]:
        from rapidfuzz.distance import Indel

        return [difflib.Match(*it) for it in Indel.editops(*self._sides).as_matching_blocks()]


def _span(start: int, end: int) -> str:
    """Lines count from 1, and an empty span names the line before it."""
    return {0: f"{start},0", 1: f"{end}"}.get(end - start, f"{start + 1},{end - start}")


def _marked(mark: str, lines: list[bytes]) -> Iterator[str]:
    return (mark + line.decode(errors="replace") for line in lines)
