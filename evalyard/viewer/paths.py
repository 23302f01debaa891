"""Where each view lives. A path is a URL on the server and a file name in an export alike."""

import re
from hashlib import sha256
from typing import Protocol

OVERVIEW = "index.html"
COMPARISONS = "compare/index.html"
EVALS = "evals/"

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


def ranking(run_id: str) -> str:
    return f"runs/{slug(run_id)}/index.html"


def slices(part: Part, by: str) -> str:
    return f"slices/{part_name(part)}/{slug(by)}/index.html"


def words(part: Part) -> str:
    return f"{run_folder(part)}words.js"


def flow_run(part: Part) -> str:
    return f"{run_folder(part)}flow.html"


def eval_page(eval_id: str) -> str:
    return f"{EVALS}{slug(eval_id)}/index.html"


def eval_folder(part: Part, eval_id: str) -> str:
    return f"{run_folder(part)}{slug(eval_id)}/"


def attempt(part: Part, eval_id: str, number: int) -> str:
    return f"{eval_folder(part, eval_id)}{number}.html"


def comparison(a: Part, b: Part) -> str:
    return f"compare/{part_name(a)}/{part_name(b)}/index.html"


def pair(a: Part, b: Part, eval_id: str) -> str:
    return f"compare/{part_name(a)}/{part_name(b)}/{slug(eval_id)}/index.html"


def part_name(part: Part) -> str:
    return f"{slug(part.run_id)}/{slug(part.experiment)}"
