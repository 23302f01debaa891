"""What a judge is shown: the conversation with its tool calls and images, or a given value.

Each entry of a conversation starts a line, and every other line starts with `| `. No text of the
agent's can therefore pose as a turn.
"""

import base64
import json
import mimetypes
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from evalyard.model.events import Event
from evalyard.model.evidence import Material, TurnRecord
from evalyard.model.turn import InputFile
from evalyard.runtime.secrets import mask
from evalyard.scoring.display import as_text
from evalyard.scoring.transcript import Scope
from evalyard.scoring.turns import last_message

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
PDF = "application/pdf"
_IMAGE_URL = re.compile(r"data:(image/[\w.+-]+);base64,([A-Za-z0-9+/]+=*)")
_LINE_BREAK = re.compile("\r\n|[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
_SIGNATURES = {
    b"\x89PNG": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF8": "image/gif",
    b"%PDF-": PDF,
}


def quoted(text: str) -> str:
    """The text, masked, with `| ` before each line but the first."""
    return _LINE_BREAK.sub("\n| ", mask(text))


def default_material(scope: Scope, attachments: bool) -> Material:
    """A session's conversation. Of one turn, its message, with its tool calls as context."""
    writer = _Writer(attachments)
    if scope.with_prompts:
        context = _Writer(attachments=False, mention=False).prompts(scope)
        text = "\n".join(line for record in scope.turns for line in writer.turn(record))
        return Material(text=text, is_conversation=True, context=context, files=writer.files)
    turn = scope.turns[0].turn
    context = writer.prompts(scope)
    actions = writer.events(event for event in turn.events if event.type != "message")
    context = "\n".join([context, *actions])
    return Material(text=last_message(turn), context=context, files=writer.files)


def given_material(value: Any, scope: Scope, attachments: bool) -> Material:
    """What `on=` names. Images in it are shown whatever `attachments` is."""
    if isinstance(value, bytes):
        return file_material("", value, scope, attachments)
    writer = _Writer(attachments)
    context = writer.prompts(scope)
    writer.attachments = True
    return Material(text=writer.value(value), context=context, files=writer.files)


def file_material(path: str, content: bytes, scope: Scope, attachments: bool) -> Material:
    kind = next((kind for start, kind in _SIGNATURES.items() if content.startswith(start)), None)
    if kind is None and b"\0" not in content:
        return given_material(content.decode(errors="replace"), scope, attachments)
    file = InputFile(
        filename=path or None,
        mime_type=kind or mimetypes.guess_type(path)[0] or "application/octet-stream",
        data_base64=base64.b64encode(content).decode(),
    )
    return given_material(file, scope, attachments)


def value_material(value: Any) -> Material:
    """A value on its own, as a matcher has it."""
    writer = _Writer(attachments=True)
    return Material(text=writer.value(value), files=writer.files)


class _Writer:
    """Writes entries, and gathers the files that they refer to by number."""

    def __init__(self, attachments: bool, mention: bool = True) -> None:
        self.attachments = attachments
        self.files: tuple[InputFile, ...] = ()
        self._mention = mention
        self._tools: dict[str, str] = {}

    def prompts(self, scope: Scope) -> str:
        """All that the user has said, in a turn's case up to that turn of its session."""
        records = scope.turns
        if not scope.with_prompts:
            last = records[0]
            records = scope.transcript.scope(last.session).turns
            records = tuple(record for record in records if record.index <= last.index)
        return "\n".join(line for record in records for line in self._prompt(record))

    def turn(self, record: TurnRecord) -> Iterator[str]:
        yield from self._prompt(record)
        yield from self.events(record.turn.events)

    def events(self, events: Iterable[Event]) -> Iterator[str]:
        for event in events:
            if entry := self._entry(event):
                yield quoted(entry)

    def value(self, value: Any) -> str:
        """The value as text, with a reference in place of each image."""
        if isinstance(value, InputFile):
            return self._file(value)
        text = as_text(value)
        if not isinstance(value, str) and "image/" in text:
            text = as_text(self._without_images(json.loads(text)))
        return _IMAGE_URL.sub(lambda url: self._image(url[1], url[2]), text)

    def _prompt(self, record: TurnRecord) -> Iterator[str]:
        yield quoted(f"user: {record.input.text}")
        if self._mention:
            for file in record.input.files or ():
                yield quoted(f"user attached: {self._file(file)}")

    def _entry(self, event: Event) -> str | None:
        match event.type:
            case "message":
                # Only the eval speaks as the user.
                role = "assistant" if event.role == "assistant" else "relayed by the assistant"
                return f"{role}: {self.value(event.text)}"
            case "action.called":
                self._tools[event.call_id] = event.name
                given = "" if event.input is None else self.value(event.input)
                return f"tool call: {event.name}({given})"
            case "subagent.called":
                self._tools[event.call_id] = event.name
                return f"subagent call: {event.name}"
            case "action.result" | "subagent.completed":
                name = self._tools.get(event.call_id, "a call")
                output = "" if event.output is None else self.value(event.output)
                return f"result of {name} ({event.status}): {output}"
            case "input.requested":
                asked = event.request.model_dump(exclude_none=True, exclude={"id"})
                return f"assistant asks for input: {self.value(asked)}"
            case "error":
                return f"error: {event.message}"
        return None

    def _without_images(self, value: Any) -> Any:
        """Finds the image blocks of MCP, Anthropic, Gemini and LangChain."""
        if isinstance(value, list):
            return [self._without_images(item) for item in value]
        if not isinstance(value, Mapping):
            return value
        kind = _text_at(value, "mimeType", "mime_type", "media_type", "mediaType")
        data = _text_at(value, "data", "base64", "data_base64")
        if kind.startswith("image/") and _IMAGE_URL.fullmatch(f"data:{kind};base64,{data}"):
            return self._image(kind, data)
        return {key: self._without_images(item) for key, item in value.items()}

    def _image(self, kind: str, data: str) -> str:
        return self._file(InputFile(mime_type=kind, data_base64=data))

    def _file(self, file: InputFile) -> str:
        name = file.filename or file.mime_type
        if not self.attachments:
            return f"[{name}, not shown]"
        if file.mime_type not in (*IMAGE_TYPES, PDF):
            with suppress(ValueError):
                text = base64.b64decode(file.data_base64).decode()
                if "\0" not in text:
                    return f"{name}\n{text}"
        if file not in self.files:
            self.files += (file,)
        return f"[attachment {self.files.index(file) + 1}: {name}]"


def _text_at(block: Mapping[str, Any], *keys: str) -> str:
    return next((block[key] for key in keys if isinstance(block.get(key), str)), "")
