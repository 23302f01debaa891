"""Compares a request with a recorded one, and finds the first difference that is not noise."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import takewhile, zip_longest
from operator import eq
from typing import Any, NamedTuple

from evalyard.gateway.recordings.noise import Noise, Period, Slot
from evalyard.gateway.recordings.requests import is_tool_result

_ABSENT: Any = object()
_BEFORE, _AFTER = 60, 120
_SHORTEST_NAME = 4


class Difference(NamedTuple):
    """`progress` orders differences by how much was the same before them."""

    where: str
    recorded: str
    now: str
    progress: tuple[int, ...]


@dataclass
class Comparison:
    """One request against one recorded request.

    `renamed` maps the names that noise had in the recording, such as a temporary folder's, to
    those that it has now. `found` is what this comparison adds to them.
    """

    noise: Noise
    then: Period
    now: Period
    renamed: Mapping[str, str]
    found: dict[str, str] = field(default_factory=dict)

    def first_difference(
        self, recorded: list[Any], parts: list[Any], *, quotes_results: bool
    ) -> Difference | None:
        """With `quotes_results`, as in a judge's prompt, any text may hold a tool's noise."""
        pairs = list(enumerate(zip_longest(recorded, parts, fillvalue=_ABSENT)))
        # The messages come first, since they tell best which recorded call was meant.
        for step, (index, (old, new)) in enumerate([*pairs[1:], pairs[0]]):
            where = f"message {index}" if index else "the request"
            if difference := self._values(old, new, where, (step,), quotes_results):
                return difference
        return None

    def _values(
        self, old: Any, new: Any, where: str, progress: tuple[int, ...], in_result: bool
    ) -> Difference | None:
        if old == new:
            return None
        if isinstance(old, str) and isinstance(new, str):
            return self._texts(old, new, where, progress, in_result)
        if isinstance(old, dict) and isinstance(new, dict):
            if is_tool_result(old) and not in_result:
                where, in_result = f"a tool result in {where}", True
            children = [
                (f"{where}, {key}", old.get(key, _ABSENT), new.get(key, _ABSENT))
                for key in old | new
            ]
        elif isinstance(old, list) and isinstance(new, list):
            pairs = enumerate(zip_longest(old, new, fillvalue=_ABSENT))
            children = [(f"{where}[{index}]", *pair) for index, pair in pairs]
        else:
            return Difference(where, _shown(old), _shown(new), progress)
        for step, (inside, old_item, new_item) in enumerate(children):
            if found := self._values(old_item, new_item, inside, (*progress, step), in_result):
                return found
        return None

    def _texts(
        self, old: str, new: str, where: str, progress: tuple[int, ...], in_result: bool
    ) -> Difference | None:
        """Walks both texts from one stretch of noise to the next."""
        old_at = new_at = 0
        for old_slot, new_slot in zip(self.noise.slots(old), self.noise.slots(new), strict=False):
            if not self._same(old[old_at : old_slot.start], new[new_at : new_slot.start]):
                break
            old_at, new_at = old_slot.start, new_slot.start
            was, now = old[old_at : old_slot.end], new[new_at : new_slot.end]
            if not self._same(was, now):
                if not self._is_noise(old_slot, was, now, old, in_result):
                    break
                if old_slot.is_name and len(was) >= _SHORTEST_NAME:
                    self.found[was] = now
            old_at, new_at = old_slot.end, new_slot.end
        else:
            if self._same(old[old_at:], new[new_at:]):
                return None
        same = len(list(takewhile(bool, map(eq, old[old_at:], new[new_at:]))))
        shown = _around(old, old_at + same), _around(new, new_at + same)
        return Difference(where, *shown, (*progress, old_at + same))

    def _same(self, old: str, new: str) -> bool:
        return old == new or rename(old, {**self.renamed, **self.found}) == new

    def _is_noise(self, slot: Slot, was: str, now: str, text: str, in_result: bool) -> bool:
        if slot.kind == "moment":
            return self.then.includes(was) and self.now.includes(now)
        if slot.kind == "hash":
            in_git_summary = "Recent commits:" in text[: slot.start]
            return in_git_summary or (in_result and not (was + now).isdigit())
        return slot.kind == "anywhere" or in_result


def rename(text: str, renamed: Mapping[str, str]) -> str:
    """Puts today's names of noise in place of the recorded ones, the longest first."""
    names = sorted((name for name in renamed if name in text), key=len, reverse=True)
    if not names:
        return text
    pattern = "|".join(rf"(?<!\d){it}(?!\d)" if it.isdigit() else re.escape(it) for it in names)
    return re.sub(pattern, lambda found: renamed[found[0]], text)


def _around(text: str, position: int) -> str:
    start, end = max(position - _BEFORE, 0), position + _AFTER
    excerpt = json.dumps(text[start:end], ensure_ascii=False)
    return f"{'…' if start else ''}{excerpt}{'…' if end < len(text) else ''}"


def _shown(value: Any) -> str:
    if value is _ABSENT:
        return "(nothing)"
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 2 * _AFTER else f"{text[: 2 * _AFTER]}…"
