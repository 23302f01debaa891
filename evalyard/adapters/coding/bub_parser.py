"""Reads one turn of bub, as `scripts/bub_driver.py` prints it."""

import re
from collections.abc import Iterator

from evalyard.adapters.coding.transcript import Json, Reading, read_json_lines, status_of
from evalyard.adapters.converters.reading import arguments
from evalyard.adapters.converters.turns import said
from evalyard.gateway.errors import error_for_status, retry_after_seconds
from evalyard.gateway.tokens import combined, read_usage
from evalyard.model.errors import AgentError
from evalyard.model.events import (
    ActionCalled,
    ActionResult,
    Compaction,
    ErrorEvent,
    Event,
    SubagentCalled,
    SubagentCompleted,
)
from evalyard.model.turn import Turn
from evalyard.model.usage import Usage
from evalyard.runtime.fields import get
from evalyard.scoring.tool_names import CODING_TOOLS, normalize_tool_name

_EXIT_CODE = re.compile(r"command exited with code (-?\d+)")
_PASSING = re.compile("Connect|Timeout|Protocol|ReadError")


def parse_bub(stdout: str) -> Reading:
    run = _BubRun()
    understood = read_json_lines(stdout.split("\n"), run.read)
    turn = Turn(
        status="completed" if run.finished and not run.failed else "failed",
        events=tuple(run.events),
        usage=combined(run.requests),
        events_complete=understood and run.finished,
    )
    return Reading(turn, run.finished, run.trouble)


class _BubRun:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.requests: list[Usage | None] = []
        self.finished = False
        self.failed = False
        self.trouble: AgentError | None = None
        self._model_error: Json | None = None
        self._open: list[ActionCalled] = []

    def _trouble(self, failure: Json) -> AgentError | None:
        """Its own limits, and a call that it could not read, are the agent's failure."""
        if failure["overflow"] or (self._model_error is None and self.requests):
            return None
        message = f"bub could not use its model: {failure['message']}"
        if failure["status"] is None:
            return AgentError(message, retryable=bool(_PASSING.search(failure["message"])))
        wait = retry_after_seconds(failure["retry_after"])
        return error_for_status(message, failure["status"], wait)

    def read(self, line: Json) -> None:
        match line["type"]:
            case "model":
                self.events += self._answer(line)
            case "tool":
                self.events += self._result(line)
            case "model_error":
                self._model_error = line
            case "end":
                if failure := line["error"]:
                    self.events.append(ErrorEvent(message=failure["message"]))
                    self.failed, self.trouble = True, self._trouble(failure)
                self.finished = True
            case unknown:
                raise KeyError(unknown)

    def _answer(self, line: Json) -> Iterator[Event]:
        self.requests.append(read_usage(line["usage"], line["model"]))
        if get(self._model_error, "overflow"):  # It has dropped its history and tried again.
            yield Compaction(reason="context_length_exceeded")
        self._model_error = None
        if not any(call.name == "subagent" for call in self._open):
            yield from said(line["text"])
        for call in line["calls"]:
            function = call["function"]
            yield from self._call(call["id"], function["name"], arguments(function["arguments"]))

    def _call(self, call_id: str, name: str, input: object) -> Iterator[Event]:
        tool = "agent_task" if name == "subagent" else normalize_tool_name(name, CODING_TOOLS)
        call = ActionCalled(call_id=call_id, name=name, tool=tool, input=input)
        self._open.append(call)
        if name == "skill" and (skill := get(input, "name")):
            call = ActionCalled(call_id=call_id, name="load_skill", input={"skill": skill})
        yield call
        if name == "subagent":
            yield SubagentCalled(call_id=call_id, name="subagent")

    def _result(self, line: Json) -> Iterator[Event]:
        """bub's hooks are not told a call's id, so it is found by its name and input."""
        name, error = line["name"].replace(".", "_"), line["error"]
        call = next((it for it in self._open if (it.name, it.input) == (name, line["input"])), None)
        if call is None:  # Made by code that the model wrote.
            yield from self._call(f"{name}-{len(self.events)}", name, line["input"])
            call = self._open[-1]
        self._open.remove(call)
        output, status = line["output"], status_of(failed=error)
        if error:
            code = _EXIT_CODE.search(str(error))
            output = error | {"exit_code": int(code[1])} if code else error
        if name == "subagent":
            yield SubagentCompleted(call_id=call.call_id, output=output, status=status)
        yield ActionResult(call_id=call.call_id, output=output, status=status)
        if name == "tape_handoff" and not error:
            yield Compaction(reason="handoff")
