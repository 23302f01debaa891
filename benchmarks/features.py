"""Each feature on a suite of a usual size, through the command, Python and the viewer."""

import csv
import json
import random
import re
import subprocess
import sys
import time
from collections.abc import Callable
from urllib.parse import urldefrag, urljoin

import httpx
import psutil

from benchmarks.payloads import Case
from benchmarks.rig import EVALYARD, HERE, Timing, serving

CONFIG = """
import os
from evalyard import define_config
from evalyard.sandboxes import local_sandbox

url = os.environ.get("MOCK_BASE_URL")
config = define_config(
    judge=url and {"model": "mock", "base_url": url, "api_key_env": "MOCK_API_KEY"},
    pricing={"mock": {"input_per_mtok": 1, "output_per_mtok": 5}},
    sandbox=local_sandbox(),
)
"""
EVAL = """
from evalyard import define_eval
from evalyard.datasets import load_rows
from evalyard.expect import includes

@define_eval(rows=load_rows("rows.jsonl"), key="id")
async def test(t, row):
    await t.send(row["text"])
    t.check(t.reply, includes("done"))
    t.called_tool("search").at_least(1)
    t.metric("length", len(t.reply), better="lower")
    {more}
"""
JUDGED = 't.judge.closed_qa("Is it helpful?").named("helpful")'
SHOP = """
import os, random, zlib
from evalyard import Turn, Usage, define_agent, define_experiment
from evalyard.adapters import ActionCalled, ActionResult, Message

@define_agent(revision="1")
async def agent(input, ctx):
    kind = zlib.crc32(input.text.encode()) % 100
    slips = random.Random(f"{{os.getpid()}}{{ctx.model}}{{kind}}{{ctx.attempt}}").random() < 0.3
    fails = kind < {broken} or (kind >= 90 and slips) or kind < 8 * ctx.flags.get("level", 0)
    events = [
        ActionCalled(call_id="1", name="search", input={{"query": input.text}}),
        ActionResult(call_id="1", output=os.urandom(1000).hex(), status="completed"),
        Message(role="assistant", text="sorry" if fails else "done"),
    ]
    return Turn(events=events, usage=Usage(cost_usd=0.01), events_complete=True)

experiment = define_experiment(agent=agent, {settings})
"""
CHAT = """
import os
from evalyard import define_experiment
from evalyard.adapters import chat_agent

async def search(query: str) -> str:
    "Searches."
    return "It is in Lyon. " * 100

agent = chat_agent(os.environ["MOCK_BASE_URL"], tools=[search])
experiment = define_experiment(agent=agent, model="mock")
"""
READING = """
from evalyard.results import compare, open_results, summarise, trend
with open_results() as results:
    run_id = results.resolve("latest")
    summarise(results, run_id), compare(results, "previous", "latest")
    trend(results, results.runs(run_id=run_id)[0].experiment), results.attempts(run_id)
"""
GROUP_BY = "select eval_id, avg(passed::int) from rated_attempts group by all"
_LINK = re.compile(r'href="([^"]+\.html)"')


def suite(case: Case, rows: int, experiment: str, more: str = "") -> str:
    """Writes a project whose evals have prompts of uneven length, and says how many there are."""
    draw = random.Random(0)
    lines = (
        {"id": f"q{n}", "topic": f"t{n % 7}", "text": f"{n} " + "word " * draw.randrange(200)}
        for n in range(rows)
    )
    case.write("rows.jsonl", "".join(f"{json.dumps(line)}\n" for line in lines))
    case.write("evalyard_config.py", CONFIG)
    case.write("evals/ask_eval.py", EVAL.format(more=more))
    case.write("experiments/shop.py", experiment)
    return f"{rows} evals"


def shop(broken: int = 0, settings: str = "runs=2") -> str:
    """An agent that always fails on `broken` percent of the evals, and at times on a tenth."""
    return SHOP.format(broken=broken, settings=settings)


def git(case: Case, *arguments: str) -> None:
    identity = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]
    subprocess.run(["git", *identity, *arguments], cwd=case.root, check=True, capture_output=True)


def commit(case: Case, message: str) -> None:
    if not (case.root / ".git").exists():
        git(case, "init", "--initial-branch", "main")
        case.write(".gitignore", "__pycache__\n")
    git(case, "add", ".")
    git(case, "commit", "--allow-empty", "-m", message)


def python(case: Case, title: str, program: str) -> None:
    case.note(title, case.rig.time([sys.executable, "-c", program], case.root, case.env))


def browse(case: Case, title: str) -> None:
    """Asks the viewer for one page of each kind that its links lead to. There is no browser."""
    began, argv = time.perf_counter(), [EVALYARD, "view", "--port=0"]
    with case.rig.start(argv, case.root, case.env, stdout=subprocess.PIPE, text=True) as server:
        try:
            waiting, kinds = [re.findall(r"http\S+", server.stdout.readline())[0]], set()
            process, peak = psutil.Process(server.pid), 0
            for url in waiting:
                page = httpx.get(url, trust_env=False, timeout=600).raise_for_status()
                peak = max(peak, process.memory_info().rss)
                for link in _LINK.findall(page.text):
                    parts = urldefrag(urljoin(url, link)).url.split("/")[3:]
                    kind = parts[0], len(parts), parts[-1] == "index.html"
                    if kind not in kinds and parts[0] != "zh" and parts[-1] != "flow.html":
                        kinds.add(kind)
                        waiting.append(urljoin(url, link))
            cpu = sum(process.cpu_times()[:2])
        finally:
            server.terminate()
    case.note(title, Timing(time.perf_counter() - began, peak / 1e6, cpu))


def running(case: Case) -> None:
    evals = suite(case, case.scaled(200), shop(broken=2))
    case.measure(f"`list`, {evals}", "list")
    case.run(f"`run --dry`, {evals}", "--dry")
    case.run(f"`run --junit`, {evals}", "--junit", "junit.xml", code=1)
    case.run(f"`run` from the cache, {evals}", code=1)
    case.run(f"`run --failed`, {evals}", "--failed", code=1)
    case.run(f"`run --budget`, {evals}", "--force", "--budget", case.scaled(200) / 100, code=1)
    case.run(f"`run --resume`, {evals}", "--resume", "--budget", 10_000, code=1)
    case.run(f"`run --processes 2`, {evals}", "--force", "--processes", 2, code=1)
    python(case, f"`evalyard.run()`, {evals}", "import evalyard; evalyard.run(force=True)")
    case.measure(f"`check`, {evals}", "check")


def reading(case: Case) -> None:
    evals = suite(case, case.scaled(200), shop())
    case.run(f"`run`, {evals}", code=1)
    case.write("experiments/shop.py", shop(broken=3))
    case.run(f"`run --confirm`, {evals}", "--confirm", code=1)
    for command in ("report", "report --by topic", "show", "show ask/q1 --json", "accept ask"):
        case.measure(f"`{command}`, {evals}", *command.split())
    case.measure(f"`compare --by topic`, {evals}", "compare", "--by", "topic", code=None)
    case.measure(f"`sql --csv`, {evals}", "sql", "from events", "--csv")
    case.measure(f"`export`, {evals}", "export", "--out", "attempts.jsonl")
    case.measure(f"`export --format atif`, {evals}", "export", "--format", "atif", "--out", "atif")
    python(case, f"`evalyard.results`, {evals}", READING)
    browse(case, f"The viewer's pages, {evals}")
    case.measure(f"`view --out`, {evals}", "view", "--out", "site")
    case.measure(f"`rescore`, {evals}", "rescore", "--quiet", code=1)


def history(case: Case) -> None:
    runs = case.scaled(30)
    # In another process, since a child's peak memory starts at that of its parent.
    build = ["--runs", runs, "--attempts", runs * 800, "--repeats", 0]
    case.rig.time([sys.executable, HERE / "queries.py", case.root, *build], case.root, {})
    for command in ("report", "compare", "prune --keep 10 --dry"):
        case.measure(f"`{command}`, {runs} stored runs", *command.split(), code=None)
    case.measure(f"`sql`, {runs} stored runs", "sql", GROUP_BY)
    python(case, f"`evalyard.results`, {runs} stored runs", READING)
    browse(case, f"The viewer's pages, {runs} stored runs")
    case.measure(f"`prune`, {runs} stored runs", "prune", "--keep", 10, "--drop-history")


def commits(case: Case) -> None:
    evals, count = suite(case, case.scaled(200), shop(settings="")), case.scaled(30)
    commit(case, "Start")
    git(case, "switch", "--create", "change")
    for number in range(count):
        case.write("experiments/shop.py", shop(3 * (number > count / 3), "") + f"# {number}\n")
        commit(case, f"Change {number}")
    case.run(f"`run --against`, {evals}", "--against", "main", code=1)
    [regressed, *_] = case.rig.ask("report", cwd=case.root)["regressed"]
    browse(case, f"The viewer's pages of that run, {evals}")
    case.measure(f"`bisect`, {count} commits", "bisect", "shop", regressed, "--good", "main")


def sweeps(case: Case) -> None:
    evals = suite(case, case.scaled(50), shop(settings="matrix={'level': range(6)}"))
    case.run(f"A matrix of 6 cells, {evals}", code=1)
    case.run(f"`run --race` of 6 cells, {evals}", "--race")
    case, cells = case.another(), case.scaled(6)
    suite(case, 10, shop(settings=f"matrix={{'n': range({cells})}}"))
    case.run(f"A matrix of {cells} cells, 10 evals", code=None)
    case.run(f"`run --race` of {cells} cells, 10 evals", "--race", code=None)
    case.measure(f"`report`, {cells} cells", "report")
    browse(case, f"The viewer's pages, {cells} cells")


def models(case: Case) -> None:
    evals, labels = suite(case, case.scaled(100), CHAT, JUDGED), case.scaled(50)
    with serving("provider.py") as url:
        case.env |= {"MOCK_BASE_URL": url, "MOCK_API_KEY": "unused"}
        case.run(f"`run --record` with a judge, {evals}", "--record")
        sample = case.root / "labels.csv"
        case.measure(
            f"`label --out`, {labels} labels", "label", "--sample", labels, "--out", sample
        )
        rows = list(csv.DictReader(sample.read_text("utf-8-sig").splitlines(keepends=True)))
        with sample.open("w") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(row | {"passed": int(n % 5 > 0)} for n, row in enumerate(rows))
        case.measure(f"`label --from`, {labels} labels", "label", "--from", sample)
        case.measure(f"`judges`, {labels} labels", "judges")
        case.measure(f"`judges --retry`, {labels} labels", "judges", "--retry")
        case.run(f"`run --replay`, {evals}", "--replay")


def coding(case: Case) -> None:
    """The history grows, and the repository keeps its size."""
    count, repository = case.scaled(2), case.another()
    repository.write("cart.py", "")
    commit(repository, "Start")
    for n in range(count):
        repository.write("cart.py", f"def limit(): return {n}\n")
        test = f"class T(unittest.TestCase):\n def test(self): assert cart.limit() == {n}\n"
        repository.write("test_cart.py", f"import unittest, cart\n{test}")
        commit(repository, f"Raise cart.limit to {n}")
    case.write("evalyard_config.py", CONFIG)
    mine = "mine", repository.root, "--command", "python3 -m unittest"
    case.measure(f"`mine`, {count} commits", *mine)
    case.measure(f"`check` with hidden tests, {count} evals", "check")


CASES: dict[str, Callable[[Case], None]] = {
    case.__name__: case for case in (running, reading, history, commits, sweeps, models, coding)
}
