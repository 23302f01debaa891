"""Turns one of Codex's items into events. Its stream and its rollouts spell them a little apart."""

import re
import shlex
from collections.abc import Iterator
from typing import Any

from evalyard.adapters.coding.transcript import Json
from evalyard.adapters.converters.reading import output_of, text_of
from evalyard.adapters.converters.statuses import tool_result
from evalyard.adapters.converters.turns import said
from evalyard.model.events import (
    ActionCalled,
    ActionResult,
    Compaction,
    ErrorEvent,
    Event,
    SubagentCalled,
    Thinking,
)
from evalyard.runtime.fields import first

_SKILL_FILE = re.compile(r"([\w.-]+)/SKILL\.md")


def item_events(item: Json) -> list[Event]:
    """Raises `KeyError` for a type that it does not know."""
    match item["type"].replace("_", "").lower():
        case "agentmessage":
            return said(text_of(first(item, "text", "content")))
        case "reasoning":
            text = text_of(first(item, "text", "summary_text"))
            return [Thinking(text=text)] if text else []
        case "commandexecution":
            return list(_command(item))
        case "filechange":
            return list(_file_change(item))
        case "mcptoolcall":
            name = f"mcp__{item['server']}__{item['tool']}"
            output = item.get("error") or output_of((item.get("result") or {}).get("content"))
            return list(_action(item, name, None, item["arguments"], output))
        case "websearch":
            return list(_action(item, "web_search", "web_search", {"query": item["query"]}))
        case "imageview":
            return list(_action(item, "view_image", "file_read", {"path": item["path"]}))
        case "subagentactivity" if item["kind"] == "started":
            name = item["agent_path"].rpartition("/")[2]
            return [SubagentCalled(call_id=item["agent_thread_id"], name=name)]
        case "collabagenttoolcall" if item["tool"] == "spawn_agent":
            return [
                SubagentCalled(
                    call_id=agent["thread_id"], name=agent.get("agent_role") or "default"
                )
                for agent in item["receiver_agents"]
            ]
        case "contextcompaction":
            return [Compaction()]
        case "error":
            return [ErrorEvent(message=item["message"])]
        case "usermessage" | "subagentactivity" | "collabagenttoolcall":
            return []
    raise KeyError(item["type"])


def skill_load(call_id: str, skill: str) -> Iterator[Event]:
    yield ActionCalled(call_id=call_id, name="load_skill", input={"skill": skill})
    yield ActionResult(call_id=call_id, status="completed")


def _action(
    item: Json, name: str, tool: str | None, input: Any, output: Any = None
) -> Iterator[Event]:
    yield ActionCalled(call_id=item["id"], name=name, tool=tool, input=input)
    yield from tool_result(item["id"], output, item.get("status"))


def _command(item: Json) -> Iterator[Event]:
    argv = item["command"] if isinstance(item["command"], list) else shlex.split(item["command"])
    command = argv[2] if argv[1:2] in (["-lc"], ["-c"]) else shlex.join(argv)
    printed = item.get("aggregated_output") or ""
    output = {"output": printed, "exit_code": item.get("exit_code")}
    yield from _action(item, "command_execution", "shell", {"command": command}, output)
    # Codex has no tool for skills: the model reads the file.
    if "description:" in printed:
        for skill in dict.fromkeys(_SKILL_FILE.findall(command)):
            yield from skill_load(f"{item['id']}/{skill}", skill)


def _file_change(item: Json) -> Iterator[Event]:
    """One call for each file, as other agents make them."""
    changes = item["changes"]
    if isinstance(changes, list):
        changes = {change["path"]: {"type": change["kind"]} for change in changes}
    for index, (path, change) in enumerate(changes.items()):
        one = item | {"id": f"{item['id']}/{index}"} if index else item
        output = item.get("stderr") or item.get("stdout")
        yield from _action(one, "file_change", "file_edit", {"path": path, **change}, output)
