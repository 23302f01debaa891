"""Whatever would make both sides run the same code is put right, or said."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.against.kit import against, commit, git, kinds, shop
from tests.support import Project

AGENT = """
    import os, pathlib, subprocess, sys, urllib.request
    from evalyard import define_agent, define_experiment

    def send(input, ctx):
        {}
        return "wrong" if input.text in broken else "right"

    experiment = define_experiment(agent=define_agent(send))
"""


@pytest.fixture
def service():
    """Deployed from today's code, in which q1 is broken."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"q1")

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def bases(project, code):
    done = project.cli("run", "--against", "main", "--json", code=code)
    return {one["experiment"]: one["run"]["base"] for one in json.loads(done.stdout)["experiments"]}


def test_what_a_checkout_cannot_change_is_said_and_excuses_nothing(project, service):
    ways = {
        "remote": f"broken = urllib.request.urlopen('http://{service}').read().decode()",
        "absolute": f"broken = open({str(project.root / 'prompt.txt')!r}).read()",
        "unloadable": "from new import broken",
    }
    files = {f"experiments/{name}.py": AGENT.format(line) for name, line in ways.items()}
    files["experiments/unloadable.py"] = "import gone\n"
    shop(project, broken=["q1"], files=files | {"prompt.txt": "", "server.py": "BROKEN = []"})
    change = {"prompt.txt": "q1", "server.py": "BROKEN = ['q1']", "new.py": "broken = 'q1'"}
    change["experiments/unloadable.py"] = AGENT.format(ways["unloadable"])
    change["experiments/remote.py"] = f"    # A comment.{files['experiments/remote.py']}"
    project.write(change)

    found = bases(project, code=1)

    assert {name: (one["verdict"], one["obstacle"]) for name, one in found.items()} == {
        "remote": ("inconclusive", "same_service"),
        "absolute": ("inconclusive", "leaked"),
        "unloadable": ("inconclusive", "unloadable"),
        "shop": ("same code", None),
    }
    assert (found["remote"]["detail"], found["absolute"]["detail"]) == (service, "prompt.txt")
    assert "No module named 'gone'" in found["unloadable"]["detail"]
    assert kinds(found["remote"]) == {"ask/q1": "undecided"}
    assert kinds(found["shop"]) == {"ask/q1": "failing_on_both"}


@pytest.mark.slow
def test_a_stored_run_of_the_commit_stands_in_for_a_service_as_it_was(project, service):
    line = f"urllib.request.urlopen('http://{service}').read().decode()"
    shop(
        project,
        files={
            "experiments/shop.py": AGENT.format(f"broken = os.environ.get('WAS') or {line}"),
            "server.py": "",
        },
    )
    project.cli("run", env={"WAS": "fine"})
    project.write({"server.py": "BROKEN = ['q1']"})
    _, found = against(project, "main", code=1)
    assert (found["obstacle"], found["stored_only"]) == ("same_service", True)
    assert kinds(found) == {"ask/q1": "regressed"}


def test_a_project_in_a_subfolder_gets_the_base_of_what_is_installed_from_the_tree(tmp_path):
    top, packages = Project(tmp_path / "product"), Project(tmp_path / "site")
    project, library = Project(top.root / "qa"), Project(tmp_path / "library")
    git(library.root, "init", "-q")
    commit(library, {"rules.txt": ""})
    ways = (
        "import copied, editable; broken = [copied.broken, editable.broken, "
        "'q2' * ('q1' in subprocess.getoutput(f'{sys.executable} -m editable')), "
        "open('../library/rules.txt').read()]"
    )
    shop(project, files={"experiments/shop.py": AGENT.format(ways)})
    (project.root / ".git").rename(top.root / ".git")
    git(top.root, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library.root))
    sources = ("src/editable/__init__.py", "lib/src/copied/__init__.py")
    main = {"src/editable/__main__.py": "from editable import broken\nprint(broken)\n"}
    commit(top, dict.fromkeys(sources, "broken = ''") | main)
    top.write({sources[0]: "broken = 'q1'", sources[1]: "broken = 'q0'", "library/rules.txt": "q3"})
    origin = json.dumps({"url": (top.root / "lib").as_uri(), "dir_info": {}})
    packages.write(
        {
            "copied/__init__.py": "broken = 'q0'",
            "copied-1.dist-info/METADATA": "Name: copied\nVersion: 1\n",
            "copied-1.dist-info/RECORD": "copied/__init__.py,,\n",
            "copied-1.dist-info/direct_url.json": origin,
            "sitecustomize.py": f"import sys\nsys.path.append({str(top.root / 'src')!r})\n",
        }
    )
    project.env["PYTHONPATH"] = str(packages.root)

    part, _ = against(project, "main", code=1)

    assert part["regressed"] == ["ask/q0", "ask/q1", "ask/q2", "ask/q3"]


def test_a_test_reads_todays_files_and_the_agent_those_of_the_base(project):
    reading = """
        import pathlib
        from evalyard import define_eval

        @define_eval
        async def test(t):
            await t.send("q1")
            assert t.reply == pathlib.Path("expected/answer.txt").read_text()
    """
    agent = AGENT.format("broken = pathlib.Path('prompt.txt').read_text() + os.environ['OFF']")
    files = {"evals/ask_eval.py": reading, "experiments/shop.py": agent, "prompt.txt": ""}
    shop(project, files=files | {"expected/answer.txt": "outdated"})
    project.write({"prompt.txt": "q1", "expected/answer.txt": "right", ".env": "OFF=q9\n"})
    assert kinds(against(project, "main", code=1)[1]) == {"ask": "regressed"}
