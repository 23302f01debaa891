"""Which words are in each eval's transcripts and failures, as a script that a page loads.

A script, since a page that was opened from a folder may not fetch. The server answers for the
words that are asked for, and an export holds them all.
"""

from collections import defaultdict
from collections.abc import Sequence

from pydantic_core import to_json

from evalyard.results.store.reader import Results
from evalyard.viewer import paths
from evalyard.viewer.pages.page import Asset

MOST_WORDS = 20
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
    found = {"whole": wanted is None, "words": [(paths.slug(name), text) for name, text in rows]}
    script = b"document.currentScript.found = %b;\n" % to_json(found)
    return Asset(paths.words(run), script, "text/javascript")


def _every_word(results: Results, parameters: object) -> list[tuple[str, str]]:
    """The texts are streamed, because DuckDB's `distinct` needs nine times their size."""
    found: dict[str, set[str]] = defaultdict(set)
    for eval_id, text in results.stream(_TEXTS, parameters):
        found[eval_id].update(text.split())
    return [(eval_id, " ".join(sorted(found.pop(eval_id)))) for eval_id in sorted(found)]
