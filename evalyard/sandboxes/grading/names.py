"""Finds tests by name, however a runner or a person spells it."""

import re
from collections import defaultdict
from collections.abc import Iterable

Key = tuple[str, ...]

_UNITTEST_STYLE = re.compile(r"(\w+) \(([\w.]+?)(?:\.\1)?\)")
_SEPARATOR = re.compile(r"\.py(?:::|$)|::|[./]| > ")
_DEEPEST = 12
_TEST_PATH = re.compile(
    r"^(test|testing|spec)/|^src/test/|(^|/)(tests|__tests__|testdata)/"
    r"|(^|/)(test_[^/]*\.py|tests?\.py|conftest\.py|[^/]*(_test|\.test|\.spec)\.\w+)$"
)


def is_test_path(path: str) -> bool:
    """Whether a repository's file belongs to its tests, going by the usual names."""
    return bool(_TEST_PATH.search(path))


def key_of(name: str) -> Key:
    """The same for `a/b.py::C::test_d`, `a.b.C.test_d` and `test_d (a.b.C)`."""
    if turned := _UNITTEST_STYLE.fullmatch(name):
        name = f"{turned[2]}.{turned[1]}"
    path, bracket, case = name.partition("[")
    return tuple(filter(None, (*_SEPARATOR.split(path), bracket + case)))


def file_of(name: str) -> str | None:
    """The Python file of a test that the probe named."""
    file = name.partition("::")[0]
    return file if file.endswith(".py") else None


def own_name(name: str) -> str:
    """The name as the test's source spells it, with no file, class or case."""
    return name.partition("[")[0].rpartition("::")[2].strip()


class NameIndex:
    """The names of some tests, to be looked up by any run of their parts."""

    def __init__(self, names: Iterable[str]) -> None:
        self._whole: dict[Key, list[str]] = defaultdict(list)
        self._partial: dict[Key, list[str]] = defaultdict(list)
        for name in names:
            key = key_of(name)
            self._whole[key].append(name)
            key = key[-_DEEPEST:]
            for run in {key[a:b] for a in range(len(key)) for b in range(a + 1, len(key) + 1)}:
                self._partial[run].append(name)

    def find(self, name: str) -> list[str]:
        """The test of this name, or else all in the file, class or function of this name."""
        key = key_of(name)
        if found := self._whole.get(key) or self._partial.get(key):
            return found
        if "[" in name and not name.endswith("]"):  # SWE-bench cuts a name at its first space.
            cases = self._partial.get(key[:-1], ())
            return [one for one in cases if key_of(one)[-1].startswith(f"{key[-1]} ")]
        return []
