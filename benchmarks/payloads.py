"""CPU time and peak memory on large replies, attachments, datasets and workspaces."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from statistics import median

from benchmarks.rig import EVALYARD, Rig, Timing, serving

EVAL = """
from evalyard import define_eval
from evalyard.datasets import load_rows
from evalyard.expect import includes

@define_eval(rows={rows})
async def test(t, row):
    await t.{send}
    t.check(t.reply, includes("done"))
"""
REMOTE = """
import os
from evalyard import define_agent, define_experiment

@define_agent
async def agent(input, ctx):
    return os.urandom({size} // 2).hex() + " done"

experiment = define_experiment(agent=agent)
"""
WITH_TOOLS = """
import os
from evalyard import define_experiment
from evalyard.adapters import chat_agent

async def search(query: str) -> str:
    "Searches."
    return os.urandom(2500).hex()

agent = chat_agent(os.environ["MOCK_BASE_URL"], tools=[search], max_steps=10_000)
experiment = define_experiment(agent=agent, model="mock")
"""
REPORTING_CALLS = """
import os
from evalyard import Turn, define_agent, define_experiment
from evalyard.adapters import ActionCalled, ActionResult, Message

@define_agent
async def agent(input, ctx):
    events = []
    for id in map(str, range({calls})):
        events.append(ActionCalled(call_id=id, name="search", input={{"query": id}}))
        events.append(ActionResult(call_id=id, output=os.urandom(2500).hex(), status="completed"))
    return Turn(events=[*events, Message(role="assistant", text="done")])

experiment = define_experiment(agent=agent, runs=20)
"""
IN_A_SANDBOX = """
from evalyard import define_experiment, define_sandbox_agent
from evalyard.sandboxes import local_sandbox

@define_sandbox_agent
async def agent(input, ctx):
    await ctx.sandbox.run_shell("echo changed > note.txt")
    return "done"

experiment = define_experiment(agent=agent, sandbox=local_sandbox(), runs={runs}, max_concurrency=4)
"""
WORKSPACE = "from evalyard import define_config\nconfig = define_config(workspace='workspace')\n"


class Case:
    """A scratch project. `size` scales its payload, and 1 is the size that is documented."""

    def __init__(self, rig: Rig, size: float, timings: list | None = None) -> None:
        self.rig, self.size, self.root = rig, size, rig.new_folder()
        self.timings: list[tuple[str, Timing]] = [] if timings is None else timings
        self.env: dict[str, str] = {}

    def another(self) -> "Case":
        """An empty project of the same size, whose timings join these."""
        return Case(self.rig, self.size, self.timings)

    def scaled(self, amount: int) -> int:
        return round(amount * self.size)

    def write(self, name: str, content: str | bytes) -> Path:
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def define(self, experiment: str, rows: str = "[0]", send: str = "send('go')") -> None:
        self.write("evals/case_eval.py", EVAL.format(rows=rows, send=send))
        self.write("experiments/one.py", experiment)

    def measure(self, title: str, *arguments: object, code: int | None = 0) -> None:
        self.rig.ask("server", "start")
        self.note(title, self.rig.time([EVALYARD, *arguments], self.root, self.env, code))

    def run(self, title: str, *arguments: object, code: int | None = 0) -> None:
        self.measure(title, "run", *arguments, "--quiet", code=code)
        errors = "select error from attempts where outcome = 'errored' limit 1"
        if "--dry" not in arguments and (found := self.rig.ask("sql", errors, cwd=self.root)):
            raise SystemExit(f"An attempt errored: {found[0]['error']}")

    def note(self, title: str, timing: Timing) -> None:
        self.timings.append((title, timing))
        figures = f"{timing.seconds:.1f} s, {timing.cpu:.1f} s of CPU, {timing.megabytes:.0f} MB"
        print(f"{title}: {figures}", flush=True)


def tool_calls(case: Case) -> None:
    calls = case.scaled(1000)
    case.define(WITH_TOOLS)
    with serving("provider.py", "--calls", calls) as url:
        case.env["MOCK_BASE_URL"] = url
        case.run(f"One attempt with {calls} tool calls of 5 kB")


def images(case: Case) -> None:
    attempts = case.scaled(800)
    case.define(REMOTE.format(size=0), f"range({attempts})", "send_file('image.png', 'go')")
    case.write("image.png", b"\x89PNG\r\n\x1a\n" + os.urandom(10**6))
    case.run(f"{attempts} attempts with a 1 MB image each")


def show(case: Case) -> None:
    calls = case.scaled(1000)
    case.define(REPORTING_CALLS.format(calls=calls))
    case.run(f"20 attempts that report {calls} calls of 5 kB")
    case.measure("`show` on them", "show", "case")
    case.measure("`show --json` on them", "show", "case", "--json")
    case.measure("`rescore` on them", "rescore", "--quiet")
    case.measure("`export` on them", "export", "--out", "attempts.jsonl")
    case.measure("`view --out` on them", "view", "--out", "site")


def dataset(case: Case) -> None:
    rows = case.scaled(2000)
    case.define(REMOTE.format(size=0), "load_rows('rows.jsonl')")
    with (case.root / "rows.jsonl").open("w") as file:
        for _ in range(rows):
            print(json.dumps({"text": os.urandom(25_000).hex()}), file=file)
    case.run(f"One of {rows} rows of 50 kB", "one", "case/0007")


def workspace(case: Case) -> None:
    megabytes = case.scaled(200)
    case.write("evalyard_config.py", WORKSPACE)
    with case.write("workspace/half", b"").open("wb") as half:
        for number in range(megabytes // 2):
            half.write(os.urandom(10**6))
            case.write(f"workspace/parts/{number}", os.urandom(10**6))
    for runs in (1, 4):
        case.define(IN_A_SANDBOX.format(runs=runs))
        case.run(f"A {megabytes} MB workspace, half of it one file, in {runs} at once")


def files(case: Case) -> None:
    count = case.scaled(20_000)
    case.write("evalyard_config.py", WORKSPACE)
    for number in range(count):
        case.write(f"workspace/src/part{number // 100}/module{number}.py", f"x = {number}\n" * 50)
    case.define(IN_A_SANDBOX.format(runs=1))
    case.run(f"One attempt on {count} files that the diff tracks")


def _replies(case: Case, experiments: int, attempts: int, size: int) -> None:
    case.define(REMOTE.format(size=size), f"range({attempts})")
    for number in range(1, experiments):
        case.write(f"experiments/more{number}.py", REMOTE.format(size=size))
    case.run(f"{experiments} × {attempts} replies of {size // 1000} kB")


def experiments(case: Case) -> None:
    _replies(case, 1, case.scaled(600), 200_000)
    _replies(case.another(), case.scaled(30), 20, 200_000)


def many_against_one(rig: Rig, repeats: int) -> None:
    """The same 600 attempts in 30 experiments and in one. They take turns, with the server idle."""
    for size in (200_000, 0):
        timings = []
        for count in (1, 30) * repeats:
            _replies(case := Case(rig, 1, timings), count, 600 // count, size)
            rig.catch_up(case.root)
        one, many = (median(timing.cpu for _, timing in timings[at::2]) for at in (0, 1))
        print(
            f"30 experiments take {many:.1f} s of CPU, {many / one:.2f} times the {one:.1f} s of 1"
        )


CASES: dict[str, Callable[[Case], None]] = {
    "tool-calls": tool_calls,
    "images": images,
    "show": show,
    "dataset": dataset,
    "workspace": workspace,
    "files": files,
    "experiments": experiments,
}


def measure(rig: Rig, name: str, size: float) -> None:
    CASES[name](Case(rig, size))
