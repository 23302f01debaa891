"""`evalyard label`."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from evalyard.cli.options import ProjectOption, RunArgument
from evalyard.model.errors import UsageError
from evalyard.results.analysis.judged import choose_judged
from evalyard.results.label_files import Imported, read_labels, write_sample
from evalyard.results.store.reader import open_results
from evalyard.results.store.references import locate
from evalyard.runtime.terminal import printable
from evalyard.scoring.display import plural

SAMPLE = 50


def command(
    run: RunArgument = "latest",
    /,
    *,
    sample: Annotated[int | None, Parameter(validator=validators.Number(gte=1))] = None,
    out: Path | None = None,
    source: Annotated[Path | None, Parameter(name="--from")] = None,
    judge: str | None = None,
    experiment: str | None = None,
    seed: int | None = None,
    project: ProjectOption = None,
) -> int:
    """Draw judged assertions for a person to label, or read the labels back.

    Parameters
    ----------
    sample
        How many to draw at random. Default: 50.
    out
        The new CSV file to write them to.
    source
        The filled-in file to read: CSV, TSV or .xlsx.
    judge
        Draw only from the judge of this name.
    experiment
        Only this experiment of the run.
    seed
        Draw the same sample each time.
    """
    if (out is None) == (source is None):
        raise UsageError("Give --out FILE to draw a sample, or --from FILE to read its labels.")
    if source and (sample, judge, seed) != (None, None, None):
        raise UsageError("--sample, --judge and --seed choose what --out draws, not what is read.")
    with open_results(project) as results:
        run_id, experiment = locate(results, run, experiment)
        if source:
            return _tell(read_labels(results, source, run_id, experiment))
        assert out is not None
        judged = choose_judged(results, run_id, experiment, judge)
        drawn = write_sample(results, judged, sample or SAMPLE, out, seed)
    print(printable(f"Drew {drawn:,} of {len(judged):,} judged assertions into {out}."))
    print(printable(f"Write yes or no under `passed`, then run: evalyard label --from {out}"))
    return 0


def _tell(imported: Imported) -> int:
    for problem in imported.problems:
        print(printable(problem), file=sys.stderr)
    print(f"Stored {plural(imported.stored, 'label')}.")
    if picked := imported.stored - imported.random:
        print(f"Not drawn at random, so they show agreement but correct no rate: {picked:,}.")
    if imported.blank:
        print(f"Rows left blank: {imported.blank:,}.")
    if imported.problems:
        print(f"Rows that could not be used: {len(imported.problems):,}.")
    return 1 if imported.problems else 0
