"""A product in real git, whose agent is flaky and whose faults are chosen by each commit."""

import json
import subprocess

from tests.support import Project

EVAL = """
    from evalyard import define_eval
    from evalyard.datasets import load_rows
    from evalyard.expect import includes
    from helpers import question

    @define_eval(rows=load_rows("data/cases.csv"), key="id")
    async def test(t, row):
        await t.send(question(row))
        t.check(t.reply, includes("right"))
"""
EXPERIMENT = """
    import os, random
    from evalyard import Turn, Usage, define_agent, define_experiment
    from shop import BROKEN

    @define_agent
    async def agent(input, ctx):
        lucky = random.Random(f"{input.text} {ctx.attempt}").random() < float(os.environ["RATE"])
        reply = "right" if lucky and input.text not in BROKEN else "wrong"
        message = {"type": "message", "role": "assistant", "text": reply}
        return Turn(events=[message], usage=Usage(cost_usd=0.01))

    experiment = define_experiment(agent=agent)
"""


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    done = subprocess.run(
        ["git", *identity, *arguments], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def commit(project, files, message="Change"):
    project.write(files)
    git(project.root, "add", "-A")
    git(project.root, "commit", "-q", "--allow-empty", "-m", message)
    return git(project.root, "rev-parse", "HEAD")


def cases(count):
    return "id\n" + "".join(f"q{number}\n" for number in range(count))


def shop(project, *, evals=4, rate=1.0, broken=(), files=None):
    """A repository with one commit on `main`. The `.env` is ignored, as a real one is."""
    git(project.root, "init", "-q", "-b", "main")
    product = {
        ".gitignore": ".env\n.evalyard\n__pycache__\nsummary.md\n",
        ".env": f"RATE={rate}\n",
        "shop.py": f"BROKEN = {list(broken)}\n",
        "helpers.py": "def question(row):\n    return row['id']\n",
        "data/cases.csv": cases(evals),
        "evals/ask_eval.py": EVAL,
        "experiments/shop.py": EXPERIMENT,
    }
    return commit(project, product | (files or {}), "Open the shop")


def clone(project, folder, *flags):
    git(project.root, "clone", "-q", *flags, project.root.as_uri(), str(folder))
    return Project(folder).write({".env": (project.root / ".env").read_text()})


def snapshot(folder):
    """Every file of a tree and its `.git`, less what any run writes."""
    left_out = {".evalyard", "__pycache__", "summary.md"}
    files = (path for path in folder.rglob("*") if left_out.isdisjoint(path.parts))
    return {path: path.read_bytes() for path in files if path.is_file()}


def against(project, base, *arguments, code, env=None):
    """The one experiment's summary, and what `--against` found."""
    done = project.cli("run", *arguments, "--against", base, "--json", code=code, env=env)
    (part,) = json.loads(done.stdout)["experiments"]
    return part, part["run"]["base"]


def kinds(base):
    return {one["eval_id"]: one["kind"] for one in base["evals"]}
