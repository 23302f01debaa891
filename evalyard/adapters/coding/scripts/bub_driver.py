"""Runs `bub run` on the prompt from standard input, and prints what happens as JSON lines.

It runs in the sandbox, under bub's own Python. `bub run` takes its prompt only as an argument,
has no JSON output, and leaves unfinished calls and subagents' tokens out of its tape.
"""

import gc
import json
import os
import sys
from contextlib import redirect_stdout
from typing import Any


def report(type: str, **fields: Any) -> None:
    print(json.dumps({"type": type, **fields}, default=str), file=sys.__stdout__, flush=True)


class TapePlugin:
    """A bub plugin."""

    def after_llm_call(self, request: Any, result: Any) -> None:
        if result.error is None:
            fields = {"text": result.text, "calls": result.tool_calls, "usage": result.usage}
            report("model", model=request.model, **fields)
        else:
            report("model_error", **describe(result.error))

    def after_tool_call(self, call: Any, result: Any) -> None:
        error = result.error and result.error.as_dict()
        report("tool", name=call.tool, input=call.arguments, output=result.result, error=error)


def describe(error: Exception) -> dict[str, Any]:
    from bub.builtin.model_runner import is_context_length_error

    cause = getattr(error, "original_exception", None) or error
    headers = getattr(getattr(cause, "response", None), "headers", {})
    return {
        "message": f"{type(cause).__name__}: {error}",
        "status": getattr(cause, "status_code", None),
        "retry_after": headers.get("retry-after"),
        "overflow": is_context_length_error(str(error)),
    }


def start() -> Any:
    # The workspace's .env belongs to the task, and must not configure bub.
    os.environ["PYTHON_DOTENV_DISABLED"] = "1"
    from bub import hookimpl
    from bub.framework import BubFramework
    from bub.tracing import configure_otlp
    from loguru import logger

    del os.environ["PYTHON_DOTENV_DISABLED"]
    logger.remove()
    logger.add(sys.stderr, level="INFO", diagnose=False)  # Diagnosing would print the key.
    configure_otlp()
    framework = BubFramework()
    framework.load_hooks()
    hookimpl(TapePlugin.after_llm_call)
    hookimpl(TapePlugin.after_tool_call)
    framework.plugin_manager.register(TapePlugin())
    return framework.create_cli_app()


def main(session_id: str, *args: str) -> None:
    prompt = sys.stdin.buffer.read().decode()
    with redirect_stdout(sys.stderr):
        gc.disable()  # Collecting while the providers' SDKs are imported only costs time.
        app = start()
        gc.freeze()
        gc.enable()
        try:
            argv = ["run", "--session-id", session_id, *args, "--", prompt]
            code = app(argv, standalone_mode=False)
        except Exception as error:
            report("end", error=describe(error))
        else:
            if code:  # It was interrupted, so its turn has no end.
                sys.exit(code)
            report("end", error=None)


if __name__ == "__main__":
    main(*sys.argv[1:])
