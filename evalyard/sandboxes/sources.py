"""Source files fetched from a sandbox, for checks on how the code is written."""

import io
import re
import tarfile
from collections.abc import Iterable
from typing import NamedTuple

from evalyard.model.errors import AuthoringError
from evalyard.sandboxes.protocol import Machine
from evalyard.sandboxes.tools import ToolError, run_tool

Pattern = str | re.Pattern[str]
_NO_FOLDER = 44
_FETCH = f"""cd "$1" 2>/dev/null || exit {_NO_FOLDER}; shift
exec find . "$@" -exec tar -chf - {{}} +"""


class SourceFile(NamedTuple):
    path: str
    content: str


class SourceFiles(tuple[SourceFile, ...]):
    """Sorted by path. A pattern is a substring or a compiled regular expression."""

    def text(self) -> str:
        """The content of all the files, joined."""
        return "\n".join(file.content for file in self)

    def code(self) -> str:
        """The text with no comments."""
        return "\n".join(map(_without_comments, self))

    def file_matching(self, pattern: Pattern) -> SourceFile | None:
        """The first file whose content has the `pattern`, or `None`."""
        return self.file_matching_all([pattern])

    def file_matching_all(self, patterns: Iterable[Pattern]) -> SourceFile | None:
        """The first file whose content has all the `patterns`, or `None`."""
        wanted = [as_regex(pattern) for pattern in patterns]
        return next((file for file in self if all(p.search(file.content) for p in wanted)), None)

    def has_path(self, pattern: Pattern) -> bool:
        """Whether the `pattern` is in the path of some file."""
        return any(as_regex(pattern).search(file.path) for file in self)


def as_regex(pattern: Pattern) -> re.Pattern[str]:
    regex = re.compile(re.escape(pattern)) if isinstance(pattern, str) else pattern
    if not isinstance(regex, re.Pattern) or not regex.pattern:
        raise AuthoringError(f"Give some text or a re.compile(...) to look for, not {pattern!r}.")
    return regex


def _without_comments(file: SourceFile) -> str:
    from pygments.lexers import find_lexer_class_for_filename
    from pygments.token import Comment

    lexer = find_lexer_class_for_filename(file.path)
    if lexer is None:
        return file.content
    directives = (Comment.Preproc, Comment.PreprocFile)
    return "".join(
        text if kind[:1] != Comment or kind in directives else "\n" * text.count("\n")
        for kind, text in lexer(stripnl=False, ensurenl=False).get_tokens(file.content)
    )


async def read_sources(
    machine: Machine,
    root: str,
    extensions: Iterable[str],
    ignore_dirs: Iterable[str],
    ignore_files: Iterable[str],
) -> SourceFiles:
    wanted = any_name(f"*.{extension.lstrip('*.')}" for extension in extensions)
    expression = [*pruning(ignore_dirs), "-type", "f", *wanted, "!", *any_name(ignore_files)]
    try:
        data = await run_tool(machine, _FETCH, root, *expression)
    except ToolError as error:
        if error.exit_code == _NO_FOLDER:
            raise FileNotFoundError(f"There is no folder {root} in the sandbox.") from None
        raise
    # `find` may have run `tar` several times, or never.
    with tarfile.TarFile(fileobj=io.BytesIO(data or bytes(512)), ignore_zeros=True) as archive:
        files = [
            SourceFile(member.name.removeprefix("./"), content.read().decode(errors="replace"))
            for member in archive
            if (content := archive.extractfile(member))
        ]
    return SourceFiles(sorted(files))


def any_name(names: Iterable[str]) -> list[str]:
    """The `find` test for any of these names. It is valid for none, too."""
    return ["(", "-path", "", *(word for name in names for word in ("-o", "-name", name)), ")"]


def pruning(names: Iterable[str]) -> list[str]:
    """The start of a `find` expression that skips the folders with these names."""
    return ["-type", "d", "!", "-path", ".", *any_name(names), "-prune", "-o"]
