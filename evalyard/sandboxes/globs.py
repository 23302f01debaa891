"""Sets of paths, written as the lines of a `.gitignore`."""

import re
from collections.abc import Sequence
from functools import lru_cache

from evalyard.model.errors import AuthoringError

DEFAULT_IGNORE = (
    *("node_modules/", "__pycache__/", ".venv/", "venv/", "site-packages/", ".tox/", ".nox/"),
    *(".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".hypothesis/", ".cache/", ".npm/"),
)
_REMEMBERED = 50_000
_BRACES = re.compile(r"(?<!\\)\{.*,.*\}")


class Globs:
    def __init__(self, patterns: Sequence[str]) -> None:
        from pathspec import GitIgnoreSpec

        self.patterns = patterns
        for pattern in filter(_BRACES.search, patterns):  # It would match nothing.
            raise AuthoringError(f"A glob has no {{a,b}}: write one for each choice in {pattern}.")
        try:
            self._spec = GitIgnoreSpec.from_lines(p.removeprefix("./") for p in patterns)
        except ValueError as error:
            raise AuthoringError(f"One of {list(patterns)} is not a valid glob: {error}") from None
        self._has_exceptions = any(pattern.startswith("!") for pattern in patterns)
        # Each checkpoint of each attempt asks about the same paths.
        self.match = lru_cache(_REMEMBERED)(self._match)

    def _match(self, path: str) -> bool:
        # To a regular expression a newline may be the end of the name.
        return self._spec.match_file(path.replace("\n", "?"))

    def covers(self, folder: str) -> bool:
        """Whether nothing in the folder needs looking at."""
        return (
            not self._has_exceptions and self.match(folder + "/") and self.match(folder + "/\1/\1")
        )

    def folder_names(self) -> list[str]:
        """Patterns for `find -name` that match only folders which are covered."""
        names = (pattern.removesuffix("/") for pattern in self.patterns)
        return [] if self._has_exceptions else [name for name in names if "/" not in name]


@lru_cache(maxsize=256)
def globs(*patterns: str) -> Globs:
    return Globs(patterns)
