"""Writes Harbor tasks that build with no registry."""

BASE_IMAGE = "evalyard-test:latest"
REWARD = "/logs/verifier/reward.txt"
TEST = f"if [ -f /app/done ]; then echo 1; else echo 0; fi > {REWARD}"


def task(
    name, toml="", *, test=TEST, solve="touch /app/done", dockerfile="WORKDIR /app", files=None
):
    """The files of a task that is solved by making /app/done. A file given as None is left out."""
    written = {
        "task.toml": toml,
        "instruction.md": "Make /app/done.",
        "environment/Dockerfile": dockerfile and f"FROM {BASE_IMAGE}\n{dockerfile}\n",
        "tests/test.sh": test and f"#!/bin/bash\n{test}\n",
        "solution/solve.sh": solve and f"#!/bin/bash\n{solve}\n",
        **(files or {}),
    }
    return {f"tasks/{name}/{path}": text for path, text in written.items() if text is not None}
