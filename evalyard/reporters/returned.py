"""What `evalyard.run` returns, and how a notebook shows it."""

from html import escape
from typing import TYPE_CHECKING, Literal, Self

from evalyard.model.base import StoredModel
from evalyard.model.summary import ExperimentSummary, RunSummary
from evalyard.reporters import leaderboard, overview
from evalyard.results.analysis.wording import counted
from evalyard.runtime.terminal import printable

if TYPE_CHECKING:
    import pyarrow

_LISTED = 20


class RunResult(RunSummary):
    """A run's summary, with the fields that `evalyard run --json` prints, and its attempts."""

    _store: str = ""

    @classmethod
    def of(cls, summary: RunSummary, store: str) -> Self:
        result = cls.model_construct(**dict(summary))
        result._store = store
        return result

    def table(self) -> "pyarrow.Table":
        """The run's rows of the table `attempts`, as Arrow. `.to_pandas()` gives a data frame."""
        from evalyard.results.store.reader import Results

        query = "from attempts order by experiment, eval_id, attempt"
        with Results(self._store) as results:
            return results.only(self.run_id).sql(query).to_arrow_table()

    def __repr__(self) -> str:
        told = leaderboard.in_full(self)
        parts = [overview.render(one, overview.troubled(one), _LISTED) for one in told]
        if self.leaderboard:
            parts += [text.lstrip("\n") for text in leaderboard.render(self)]
        return "\n\n".join([f"Run {self.run_id}, exit code {self.exit_code}", *parts])

    def _repr_html_(self) -> str:
        tables = []
        if told := leaderboard.in_full(self):
            tables.append([["Experiment", "Evals", "Result", "Did not pass"], *map(_cells, told)])
        if self.leaderboard:
            tables.append(leaderboard.table(self.leaderboard, None))
        caption = f"<caption>Run {escape(self.run_id)}, exit code {self.exit_code}</caption>"
        html = ""
        # The class keeps Jupyter from reading text between dollar signs as a formula.
        for head, *rows in tables:
            body = _row("th", *head) + "".join(_row("td", *row) for row in rows)
            html += f'<table class="mathjax_ignore">{"" if html else caption}{body}</table>'
        for sentence in leaderboard.sentences(self):
            html += f'<p class="mathjax_ignore">{escape(sentence)}</p>'
        return html


def _cells(experiment: ExperimentSummary) -> list[str]:
    troubled = [verdict.eval_id for verdict in overview.troubled(experiment)]
    if len(troubled) > _LISTED:
        troubled[_LISTED:] = [f"and {len(troubled) - _LISTED:,} more"]
    sentences = " ".join(experiment.sentences)
    return [experiment.experiment, overview.tally(experiment), sentences, ", ".join(troubled)]


def _row(tag: str, *cells: str) -> str:
    html = "".join(f'<{tag} style="text-align: left">{escape(cell)}</{tag}>' for cell in cells)
    return f"<tr>{html}</tr>"


class DryEval(StoredModel):
    eval_id: str
    action: Literal["run", "reuse"]
    reason: str


class DryExperiment(StoredModel):
    experiment: str
    attempts: int
    evals: tuple[DryEval, ...]


class DryRun(StoredModel):
    """What a run would do, and why."""

    experiments: tuple[DryExperiment, ...]

    @property
    def exit_code(self) -> int:
        return 0

    def __str__(self) -> str:
        lines = []
        for each in self.experiments:
            lines.append(f"{each.experiment}: {counted(each.attempts, 'attempt')} to make")
            lines += [f"  {one.action:5}  {one.eval_id}  ({one.reason})" for one in each.evals]
        return printable("\n".join(lines)) or "There is nothing to run."
