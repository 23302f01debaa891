"""Files as values: one in the sandbox that is read later, and one attached to a turn."""

import base64
import mimetypes
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from evalyard.model.errors import AuthoringError
from evalyard.model.turn import InputFile
from evalyard.runtime import inputs
from evalyard.runtime.root import project_root
from evalyard.scoring.grade import Grade, Graded

MAX_ATTACHMENT_MIB = 100


@dataclass(frozen=True, repr=False)
class FileRef:
    """A sandbox file, which `check` and judges read after the test and `require` at once."""

    path: str
    read: Callable[[], Awaitable[bytes]]

    async def graded(self, grade: Callable[[str], Graded]) -> Graded:
        """Grades the file's text. A missing file scores 0 whatever is asked of it."""
        return await self.graded_bytes(lambda content: grade(content.decode(errors="replace")))

    async def graded_bytes(self, grade: Callable[[bytes], Graded]) -> Graded:
        try:
            content = await self.read()
        except FileNotFoundError:
            return Grade(0.0, f"there is no file {self.path} in the sandbox")
        return grade(content)

    def _refuse(self, *other: object) -> NoReturn:
        raise AuthoringError(
            f"{self!r} is a reference, not the file's text. Hand it to t.check, t.require or "
            "a judge's on=, or use `await t.sandbox.read_file(path)`."
        )

    __bool__ = __str__ = __contains__ = _refuse

    def __repr__(self) -> str:
        return f"t.sandbox.file({self.path!r})"


def attachment(path: str | Path) -> InputFile:
    """The file at this path from the project root, typed by its name."""
    file = project_root() / path
    if not file.is_file():
        raise AuthoringError(
            f"send_file: there is no file {file}. Paths start at the project root."
        )
    if file.stat().st_size > MAX_ATTACHMENT_MIB * 2**20:
        raise AuthoringError(f"send_file: {path} is over the limit of {MAX_ATTACHMENT_MIB} MiB.")
    inputs.register(file)
    mime_type, compression = mimetypes.guess_type(file.name)
    return InputFile(
        filename=file.name,
        mime_type=mime_type if mime_type and not compression else "application/octet-stream",
        data_base64=base64.b64encode(file.read_bytes()).decode(),
    )
