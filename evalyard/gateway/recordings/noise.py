"""What may differ between two runs of one attempt without being a change."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_SECONDS = r"\d+(?:\.\d+)?"
_UUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_VARIABLES = (
    r"HOSTNAME|EVALYARD_COMMAND|TRACEPARENT|OTEL_\w+ENDPOINT|HTTPS?_PROXY|https?_proxy"
    r"|CLAUDE_PID|CLAUDE_CODE_MESSAGING_\w+"
)
_LINE = r'(?:^|(?<=\\n)|(?<="))'  # Codex puts a command's output inside JSON.

# Each pattern's one group is the noise. A name is noise that a reply may go on to use.
# The first two lists are what Evalyard and the agents' programs add, and hold in any message.
_NAMES = (
    r"(evalyard-sandbox-\w+)",
    r"\.evalyard/([0-9a-f]{32})(?=/)",
    rf"/(?:\.claude/projects|claude-\d+)/[\w-]+/({_UUID})",
    r"(?:agentId: (?=a[0-9a-f]{16})|<task-id>)(\w+)",
    r"/tool-results/(\w+)",
)
_MEASURES = (
    r"<system-reminder>\nToday's date is (\d{4}-\d\d-\d\d)",
    r"Today's date is ([^\n.(]{6,40}) \(formatted according to",  # Gemini CLI
    r"<current_date>([\d-]+</current_date>\s+<timezone>[\w/+-]+)",
    r"(?: - OS Version|^x-anthropic-billing-header): ([^\n]*)",
    r"127\.0\.0\.1:(\d+/gateway-[0-9a-f]{32})",
    r"<total_tokens>(\d+)",
    r"duration_ms(?:: |>)(\d+)(?=(?:</duration_ms>)?</usage>)",
)
_NAMES_IN_RESULTS = (
    rf"(?<![0-9a-f])({_UUID})",
    r"/(tmp\.[A-Za-z0-9]{6,10})\b",  # mktemp
    r"/(tmp[a-z0-9_]{8})(?![a-z0-9_])",  # Python's tempfile
    r"/(pytest-of-\w+/pytest-\d+)",
    r'(?:"session_id": ?|session ID |cell ID |background with ID: |PG?ID: )(\w+)',
    rf"(?:{_LINE}(?:commit |\[[\w/.-]+ (?:\(root-commit\) )?)|HEAD is now at )([0-9a-f]{{7,40}})\b",
)
_MEASURES_IN_RESULTS = (
    r"\bat 0x([0-9a-f]{6,16})\b",
    rf"(?:passed|failed|errors?|skipped|warnings?|deselected|tests? ran|tests?) in ({_SECONDS})s",
    rf"(?:Wall time:?|Time: |Duration |[Ff]inished in|[Dd]one in) +({_SECONDS})(?= ?m?s)",
    rf"\(({_SECONDS}) ?ms\)",  # A test's line in Jest, Mocha and Node
    rf"duration_ms ({_SECONDS})",
    rf"{_LINE}(?:ok|FAIL) *(?:\t|\\t)\S+?(?:\t|\\t)({_SECONDS})s",  # go test
    rf"{_LINE}(?:real|user|sys)(?:\t|\\t)(\d+m{_SECONDS}s)",
    r'(?:"(?:chunk_id|wall_time_seconds|original_token_count)": ?"?'
    r"|Chunk ID: |Original token count: )([\w.+-]+)",
    rf"{_LINE}[-dl][-rwxst]{{9}}[^\n\\]*? ({_MONTH} [ \d]\d (?:\d\d:\d\d| \d{{4}}))",  # ls -l
    rf"([A-Z][a-z]{{2}} {_MONTH} +\d+ \d\d:\d\d:\d\d (?:\w+ )?\d{{4}})",  # date, git log
    rf'{_LINE}(?:{_VARIABLES})=([^\s\\"]*)',
)
_SHORT_HASH = rf"{_LINE}([0-9a-f]{{7,12}}) (?=\S)"
_MOMENT = r"(?<!\d)(\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::[\d.]+)?(?:Z|[+-]\d\d:?\d\d)?)?)(?!\d)"
_KINDS = (
    *((pattern, "anywhere", True) for pattern in _NAMES),
    *((pattern, "anywhere", False) for pattern in _MEASURES),
    *((pattern, "result", True) for pattern in _NAMES_IN_RESULTS),
    *((pattern, "result", False) for pattern in _MEASURES_IN_RESULTS),
    (_SHORT_HASH, "hash", True),
    (_MOMENT, "moment", False),
)
_SLACK = timedelta(minutes=2)


class Slot(NamedTuple):
    """A stretch of text that may be noise."""

    kind: str
    is_name: bool
    start: int
    end: int


class Noise:
    """Finds what may be noise in a text. `patterns` are the user's own, and hold anywhere."""

    def __init__(self, patterns: Sequence[re.Pattern[str]] = ()) -> None:
        self._own = patterns
        self._known = re.compile("|".join(kind[0] for kind in _KINDS), re.MULTILINE)
        self._found: dict[str, list[Slot]] = {}

    def slots(self, text: str) -> list[Slot]:
        """In order, and not overlapping. Each request repeats the last, so they are remembered."""
        if text not in self._found:
            own = (match for pattern in self._own for match in pattern.finditer(text))
            found = [Slot("anywhere", True, *match.span()) for match in own]
            for match in self._known.finditer(text):
                assert match.lastindex
                _, kind, is_name = _KINDS[match.lastindex - 1]
                found.append(Slot(kind, is_name, *match.span(match.lastindex)))
            apart: list[Slot] = []
            for slot in sorted(found, key=lambda slot: (slot.start, -slot.end)):
                if slot.start < slot.end and (not apart or slot.start >= apart[-1].end):
                    apart.append(slot)
            self._found[text] = apart
        return self._found[text]


@dataclass(frozen=True)
class Period:
    """When an attempt ran. Both moments carry its host's time zone."""

    start: datetime
    end: datetime

    def includes(self, written: str) -> bool:
        """Whether an ISO date or time is that attempt's "today" or "now", locally or in UTC."""
        try:
            moment = datetime.fromisoformat(written)
        except ValueError:
            return False
        for zone in (self.start.tzinfo, UTC):
            start, end = self.start.astimezone(zone), self.end.astimezone(zone)
            if len(written) == len("2000-01-01"):
                if start.date() <= moment.date() <= end.date():
                    return True
            elif start - _SLACK <= moment.replace(tzinfo=moment.tzinfo or zone) <= end + _SLACK:
                return True
        return False
