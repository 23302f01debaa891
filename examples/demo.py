"""`make demo`: breaks the quickstart's assistant on a branch, and has Evalyard catch it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from evalyard.results import open_results

EXAMPLES = Path(__file__).resolve().parent
PROJECT = EXAMPLES.parent / ".demo"
MISTAKE = "Simplify the order pattern"
EDITS = {
    "Soften the fallback": ("Could you tell me more?", "Can you tell me a little more?"),
    MISTAKE: ("[Oo]rder", "order"),
    "Apologise for a failed repair": ("I could not mend it.", "Sorry, I could not mend it."),
}
# Your own git settings, such as hooks and signing, stay out of the demo's repository.
ENV = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
ENV |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def git(*arguments: str) -> None:
    identity = ["-c", "user.name=Demo", "-c", "user.email=demo@example.com"]
    subprocess.run(["git", *identity, *arguments], cwd=PROJECT, env=ENV, check=True)


def evalyard(*arguments: str) -> int:
    print(f"\n$ evalyard {' '.join(arguments)}", flush=True)
    argv = [sys.executable, "-m", "evalyard", *arguments]
    return subprocess.run(argv, cwd=PROJECT, env=ENV).returncode


def make_branch() -> None:
    shutil.rmtree(PROJECT, ignore_errors=True)
    leftovers = shutil.ignore_patterns(".evalyard", "__pycache__")
    shutil.copytree(EXAMPLES / "quickstart", PROJECT, ignore=leftovers)
    (PROJECT / ".gitignore").write_text("__pycache__/\n")
    git("init", "--quiet", "--initial-branch=main")
    git("add", ".")
    git("commit", "--quiet", "-m", "Add the assistant and its evals")
    git("checkout", "--quiet", "-b", "tidy")
    print("A branch makes three small changes to the assistant in examples/quickstart:")
    source = PROJECT / "assistant.py"
    for subject, (old, new) in EDITS.items():
        source.write_text(source.read_text().replace(old, new))
        git("commit", "--quiet", "-am", subject)
        print(f"  {subject}: {old!r} becomes {new!r}")


def main() -> None:
    make_branch()
    if evalyard("run", "--against", "main") != 1:
        sys.exit("\nThe demo failed: the regression was not caught.")
    evalyard("bisect", "baseline", "orders/late", "--good", "main")
    with open_results(PROJECT) as results:
        runs = results.runs()
    if not any(run.base and run.base.verdict == "worse" for run in runs):
        sys.exit("\nThe demo failed: the run failed, but not with the verdict `worse`.")
    if not any(run.bisection and run.bisection.subject == MISTAKE for run in runs):
        sys.exit("\nThe demo failed: the commit that broke the eval was not found.")
    print("\nEvalyard caught the regression, and found the commit that made it.")
    print("For the transcripts: .venv/bin/evalyard view --project .demo")


if __name__ == "__main__":
    main()
