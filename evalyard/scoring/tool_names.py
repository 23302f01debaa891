"""Canonical tool names, so that one assertion fits agents that spell a tool differently."""

from collections.abc import Mapping


def _by_spelling(**spellings: str) -> dict[str, str]:
    return {name.lower(): tool for tool, names in spellings.items() for name in names.split()}


_COMMON_TOOLS = _by_spelling(
    file_read="read_file",
    file_write="write_file create_file delete_file",
    file_edit="edit_file patch_file apply_patch str_replace_editor",
    shell="shell bash command_execution local_shell execute_command run_command",
    web_fetch="web_fetch fetch_url http_request",
    web_search="web_search",
    glob="glob find_files list_files",
    grep="grep search_files ripgrep",
    list_dir="list_dir list_directory",
)

CODING_TOOLS = _by_spelling(
    file_read="Read ReadFile fs.read fs_read",
    file_write="Write WriteFile write_to_file fs.write fs_write",
    file_edit="Edit MultiEdit EditFile StrReplace NotebookEdit file_change fs.edit fs_edit",
    shell="BashOutput exec execute run terminal",
    web_fetch="WebFetch mcp__fetch__fetch web.fetch fetch curl",
    web_search="WebSearch web.search search",
    list_dir="ls dir ListDir",
    agent_task="Task update_plan update_todos",
)
"""Overrides for coding agents only: an application's own `search` is no web search."""


def normalize_tool_name(name: str, overrides: Mapping[str, str] | None = None) -> str | None:
    """A tool's canonical name, such as `shell` for `Bash`, or `None` if it has none.

    Args:
        name: The agent's own name for the tool. Case is ignored.
        overrides: Canonical names for more tools. They come before the built-in ones.
    """
    lowered = name.lower()
    for spelling, tool in (overrides or {}).items():
        if spelling.lower() == lowered:
            return tool
    return _COMMON_TOOLS.get(lowered)
