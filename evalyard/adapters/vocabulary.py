"""The names from lower layers that an adapter's author needs, for the package to export."""

from evalyard.model.events import (
    ActionCalled,
    ActionResult,
    Compaction,
    ErrorEvent,
    Event,
    InputOption,
    InputRequest,
    InputRequested,
    Message,
    SubagentCalled,
    SubagentCompleted,
    Thinking,
)
from evalyard.model.evidence import Span, ToolCall
from evalyard.model.turn import InputFile, InputResponse
from evalyard.scoring.tool_names import normalize_tool_name

__all__ = [
    "ActionCalled",
    "ActionResult",
    "Compaction",
    "ErrorEvent",
    "Event",
    "InputFile",
    "InputOption",
    "InputRequest",
    "InputRequested",
    "InputResponse",
    "Message",
    "Span",
    "SubagentCalled",
    "SubagentCompleted",
    "Thinking",
    "ToolCall",
    "normalize_tool_name",
]
