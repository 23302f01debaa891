"""One attempt, whole."""

import re
from collections.abc import Iterable, Iterator, Sequence

from evalyard.model.attempt import AttemptResult
from evalyard.model.evidence import AssertionResult
from evalyard.reporters.failure import failed_turns, rerun_command
from evalyard.viewer import attachments, code, paths, transcript
from evalyard.viewer.catalog import Catalog
from evalyard.viewer.pages.page import Asset, Page
from evalyard.viewer.tones import culprit
from evalyard.viewer.waterfall import waterfall


def page(catalog: Catalog, result: AttemptResult, siblings: Sequence[AttemptResult]) -> Page:
    """`siblings` are the outlines of all the attempts of its eval in its run."""
    steps = transcript.steps(result.turns, result.commands)
    sources = _sources(catalog, result)
    placed = {
        id(check)
        for stretches in sources.values()
        for _, lines in stretches
        for line in lines
        for check in line.results
    }
    calls = [step for step in steps if step.call_id]
    given_up = next(iter(failed_turns(result)), None)
    # The first release kept `--timeout` only with the run.
    timeout = catalog.entries[result.run_id, result.experiment].timeout_override
    limited = result.model_copy(update={"timeout_override": result.timeout_override or timeout})
    context = {
        "result": result,
        "siblings": siblings,
        "failed_turn": given_up,
        "turn_failed_first": given_up is not None and not _checked_before(result, given_up.index),
        "sources": sources,
        "unplaced": [check for check in result.assertions if id(check) not in placed],
        "steps": steps,
        "openings": {step.turn: step.number for step in steps if step.opens},
        "calls": {(turn, one.call_id): one.number for one in calls for turn in (None, one.turn)},
        "patches": list(code.patches(result.diff or ())),
        "trace": waterfall(result.spans),
        "rerun": rerun_command(limited),
    }
    return Page(paths.attempt(result, result.eval_id, result.attempt), "attempt", context)


def assets(attempts: Iterable[AttemptResult]) -> Iterator[Asset]:
    """The images and files that the pages of one eval's attempts link to."""
    for result in attempts:
        files = [file for step in transcript.steps(result.turns) for file in step.files]
        for check in result.assertions:
            files += map(attachments.kept, check.artifacts)
            if check.judgement:
                files += map(attachments.attached, check.judgement.material.files)
        for file in files:
            path = paths.eval_folder(result, result.eval_id) + file.file
            yield Asset(path, [file.content], file.media_type)


def _checked_before(result: AttemptResult, turn: int) -> bool:
    """Whether the first failed assertion is known to come before this turn.

    Assertions carry no time, so it goes by their lines. In a loop that tells nothing.
    """
    check = culprit(result)
    sent = [record.loc for record in result.turns if record.index <= turn]
    if check is None or check.loc is None or sent[-1] is None or sent.count(sent[-1]) > 1:
        return False
    return check.loc.file == sent[-1].file and check.loc.line < sent[-1].line and len(sent) > 1


def _sources(catalog: Catalog, result: AttemptResult) -> dict[str, list[code.Stretch]]:
    by_file: dict[str, list[AssertionResult]] = {result.eval_file: []}
    for check in result.assertions:
        if check.loc:
            by_file.setdefault(check.loc.file, []).append(check)
    return {
        file: code.annotated(file, text, checks, _error_line(result, file))
        for file, checks in by_file.items()
        if (text := catalog.source(result.run_id, file)) is not None
    }


def _error_line(result: AttemptResult, file: str) -> int | None:
    """The line of this file at which the attempt errored: as named, or else the last send's."""
    if not result.error or result.error_phase == "score":
        return None
    name = re.escape(file)
    if named := re.search(rf"(?<![\w/]){name}:(\d+)", result.error):
        return int(named[1])
    if frames := re.findall(rf'["/]{name}", line (\d+)', result.traceback or ""):
        return int(frames[-1])
    for record in result.turns[-1:]:
        if record.turn.status == "failed" and record.loc and record.loc.file == file:
            return record.loc.line
    return None
