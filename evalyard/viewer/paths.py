"""Where each view lives. A path is a URL on the server and a file name in an export alike."""

import re
from hashlib import sha256
from typing import Protocol

OVERVIEW = "index.html"
COMPARISONS = "compare/index.html"

_PLAIN = re.compile(r"[a-z0-9_][a-z0-9_/-]{0,79}")
_OTHER = re.compile(r"[^a-z0-9]+")


class Part(Protocol):
    """One experiment's part in a run."""

    @property
    def run_id(self) -> str: ...

    @property
    def experiment(self) -> str: ...


def slug(name: str) -> str:
    """A path segment of this id's own, even on a file system that ignores case."""
    if _PLAIN.fullmatch(name):
        return name.replace("/", "~")
    readable = _OTHER.sub("-", name[:40].lower()).strip("-")
    digest = sha256(name.encode(errors="surrogatepass")).hexdigest()
    return f"{readable or 'id'}.{digest[:16]}"


def experiment(name: str) -> str:
    return f"experiments/{slug(name)}/index.html"


def run_folder(part: Part) -> str:
    return f"runs/{part_name(part)}/"


def run(part: Part) -> str:
    return f"{run_folder(part)}index.html"


def attempt(part: Part, eval_id: str, number: int) -> str:
    return f"{run_folder(part)}{slug(eval_id)}/{number}.html"


def comparison(a: Part, b: Part) -> str:
    return f"compare/{part_name(a)}/{part_name(b)}/index.html"


def pair(a: Part, b: Part, eval_id: str) -> str:
    return f"compare/{part_name(a)}/{part_name(b)}/{slug(eval_id)}/index.html"


def part_name(part: Part) -> str:
    return f"{slug(part.run_id)}/{slug(part.experiment)}"
