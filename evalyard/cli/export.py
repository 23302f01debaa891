"""`evalyard export`."""

import hashlib
import json
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from evalyard.cli.options import JsonOption, ProjectOption, RunArgument
from evalyard.model.attempt import AttemptResult
from evalyard.model.errors import UsageError
from evalyard.model.run import RunRecord
from evalyard.project.selection import select
from evalyard.results.analysis.wording import counted
from evalyard.results.export import trajectories
from evalyard.results.store.reader import Results, open_store
from evalyard.results.store.references import locate, runs_of

Format = Literal["atif", "jsonl"]
Documents = Iterable[dict[str, Any]]


def command(
    run: RunArgument = "latest",
    *evals: Annotated[str, Parameter(help="Eval ids or prefixes. Default: all.")],
    format: Annotated[
        Format, Parameter(help="atif: a trajectory per session. jsonl: each attempt, whole.")
    ] = "jsonl",
    out: Annotated[
        Path | None, Parameter(help="A folder for atif, a file for jsonl. Default: print.")
    ] = None,
    as_json: JsonOption = False,
    project: ProjectOption = None,
) -> int:
    """Write a run's transcripts as ATIF or JSON Lines."""
    with open_store(project) as store:
        results = Results(store)
        runs = runs_of(results, *locate(results, run))
    documents = _documents(results, runs, evals, format)
    if out is not None:
        paths = _write(documents, out, format)
        print(json.dumps(paths) if as_json else f"Wrote {counted(len(paths), 'file')}: {out}")
    elif as_json:
        print(json.dumps(list(documents)))
    else:
        sys.stdout.writelines(_lines(documents))
    return 0


def _documents(
    results: Results, runs: list[RunRecord], filters: tuple[str, ...], format: Format
) -> Documents:
    wanted = set(select(list(dict.fromkeys(id for run in runs for id in run.eval_ids)), filters))
    attempts = ((one, run) for run in runs for one in _attempts(results, run, wanted))
    if format == "jsonl":
        return (result.model_dump(mode="json") for result, _ in attempts)
    return (one for result, run in attempts for one in trajectories(result, run.settings))


def _attempts(results: Results, run: RunRecord, wanted: set[str]) -> Iterator[AttemptResult]:
    """In discovery order."""
    ids = [id for id in run.eval_ids if id in wanted]
    return results.each_attempt(run.run_id, run.experiment, ids)


def _lines(documents: Documents) -> Iterator[str]:
    return (json.dumps(document) + "\n" for document in documents)


def _write(documents: Documents, out: Path, format: Format) -> list[str]:
    try:
        if format == "atif":
            out.mkdir(parents=True, exist_ok=True)
            return [str(_write_trajectory(trajectory, out)) for trajectory in documents]
        out.parent.mkdir(parents=True, exist_ok=True)
        with out.open("w", encoding="utf-8") as file:
            file.writelines(_lines(documents))
    except OSError as error:
        kind = "folder" if format == "atif" else "file"
        raise UsageError(f"--out: {out} cannot be written as a {kind}: {error.strerror}.") from None
    return [str(out)]


def _write_trajectory(trajectory: dict[str, Any], folder: Path) -> Path:
    """An eval's id may be any text, so the name holds a harmless form of it and a hash."""
    about = trajectory["extra"]
    label = re.sub(r"[^A-Za-z0-9_]+", "-", f"{about['experiment']}-{about['eval_id']}")[:150]
    digest = hashlib.sha256(trajectory["session_id"].encode()).hexdigest()[:12]
    path = folder / f"{label}-{about['attempt']}-{digest}.json"
    path.write_text(json.dumps(trajectory, indent=2) + "\n", encoding="utf-8")
    return path
