"""Which words are in each eval's transcripts and failures, as a script that a page loads.

A script, since a page that was opened from a folder may not fetch. The server answers for the
words that are asked for, and an export holds them all.
"""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from pydantic_core import to_json

from evalyard.results.store.reader import Results
from evalyard.viewer import paths
from evalyard.viewer.pages.page import Asset

MOST_WORDS = 20
_BATCH_BYTES = 16 * 2**20
_TEXTS = " union all ".join(
    f"select eval_id, lower(concat_ws(' ', {columns})) as text from {table} "
    f"where experiment = $experiment and {condition}"
    for table, columns, condition in (
        ("attempts", 'error, skip_reason, failure_reason, "row", commands', "true"),
        ("assertions", "name, source, detail, rationale", "status <> 'passed'"),
        ("hidden_tests", "name, message", "status <> 'passed'"),
        ("events", "text, name, input, output, message, request", "true"),
        ("turns", "data", "data is not null"),
    )
)


def words(results: Results, run: paths.Part, wanted: Sequence[str] | None) -> Asset:
    """Each eval's words among those `wanted`, or with `None` all of them."""
    results, parameters = (
        results.of(run.experiment).only(run.run_id),
        {"experiment": run.experiment},
    )
    rows: Iterable[tuple[str, str]]
    if wanted is None:
        rows = _every_word(results, parameters)
    else:
        named = {f"word{at}": word for at, word in enumerate(wanted[:MOST_WORDS] or [""])}
        tests = (f"if(bool_or(contains(text, lower(${name}))), ${name}, null)" for name in named)
        query = f"""
            select eval_id, concat_ws(' ', {", ".join(tests)}) as found from ({_TEXTS})
            group by eval_id having found <> ''
        """
        rows = results.execute(query, parameters | named).fetchall()
    return Asset(paths.words(run), _script(rows, whole=wanted is None), "text/javascript")


def _script(rows: Iterable[tuple[str, str]], *, whole: bool) -> Iterator[bytes]:
    yield b'document.currentScript.found = {"whole": %b, "words": [' % to_json(whole)
    for eval_id, text in rows:
        yield to_json((paths.slug(eval_id), text)) + b","
    yield b"]};\n"


def _every_word(results: Results, parameters: object) -> Iterator[tuple[str, str]]:
    """A large run's words come in batches, so an eval may have several rows.

    The texts are streamed, because DuckDB's `distinct` needs nine times their size.
    """
    texts = results.stream(_TEXTS, parameters)
    while batch := _next_batch(texts):
        for eval_id in sorted(batch):
            yield eval_id, " ".join(sorted(batch.pop(eval_id)))


def _next_batch(texts: Iterator[tuple[str, str]]) -> dict[str, set[str]]:
    batch: dict[str, set[str]] = defaultdict(set)
    size = 0
    for eval_id, text in texts:
        new = set(text.split()) - batch[eval_id]
        batch[eval_id] |= new
        size += sum(map(sys.getsizeof, new))
        if size > _BATCH_BYTES:
            break
    return batch
