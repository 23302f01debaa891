"""Whatever an agent or a dataset says stays text."""

from base64 import b64encode
from urllib.request import ProxyHandler, build_opener

import pytest
from markupsafe import escape
from playwright.sync_api import expect

from evalyard.results.store.writer import Store
from evalyard.viewer import paths
from tests.store.samples import NOON, SPAN, attempt, run, turn
from tests.support import Project
from tests.viewer.nights import file
from tests.viewer.shop import call, save, say
from tests.viewer.sites import viewing

MARKUP = '</script></pre>"><script>window.ran = 1</script><img class=injected src=x>{{ 7 * 7 }}'
REPLY = f"{MARKUP}\x1b[31mred\x07"
IDS = [MARKUP, "../../up", "a b?c#d%2F", "Case", "case", "退款/部分", "x" * 300, "index.html"]
SVG = b'<svg xmlns="http://www.w3.org/2000/svg" onload="window.ran = 1"/>'
HOSTILE_MARKDOWN = f"""{MARKUP}

<iframe src="javascript:window.ran=1"></iframe>

[a](javascript:window.ran=1) [b]( JaVaScRiPt:window.ran=1) [c](java&#115;cript:window.ran=1)
<javascript:window.ran=1> [d](data:text/html,x) [e](//elsewhere.example) [f](file:///x) [g]()
![seen](https://elsewhere.example/seen.png) [h](https://elsewhere.example/"x 'a" onerror="b')
![svg](data:image/svg+xml;base64,{b64encode(SVG).decode()})

| a |
|:-:|
| {MARKUP} |

```"><script>window.ran=1</script>
{MARKUP}
```
"""
HOSTILE_RUN = run("r0", "~files", eval_ids=["files"])


def _hostile_files():
    files = [
        file("a.html", "text/html", MARKUP.encode()),
        file("a.svg", "image/svg+xml", SVG),
        file("a.png", "image/png", SVG + b" "),
    ]
    kept = {"path": "../run.bat", "size": 12, "text": "window.ran=1"}
    check = {"name": "verify", "severity": "gate", "status": "passed", "artifacts": [kept]}
    check["hidden_tests"] = [{"name": REPLY, "status": "failed", "message": REPLY}]
    said = turn(events=[say(HOSTILE_MARKDOWN)]) | {"input": {"text": "", "files": files}}
    ran = dict.fromkeys(("command", "stdout"), REPLY) | {"started_at": NOON, "duration_s": 1}
    return attempt("files", 0, "r0", "~files", turns=[said], assertions=[check], commands=[ran])


def _attempt(eval_id, run_id, outcome):
    events = [
        {"type": "thinking", "text": REPLY},
        *call("c", REPLY, {REPLY: REPLY}, [REPLY]),
        {"type": "input.requested", "request": {"prompt": REPLY, "options": [{"id": REPLY}]}},
        say(REPLY + outcome),
    ]
    check = dict.fromkeys(("name", "detail", "evidence", "source", "rationale"), REPLY)
    return attempt(
        *(eval_id, 0, run_id, f"{MARKUP}/Model"),
        outcome=outcome,
        turns=[turn(REPLY, events=events, data=REPLY)],
        assertions=[check | {"severity": "gate", "status": outcome}],
        diff=[{"path": f"{REPLY}.html", "change": "added", "patch": f"@@ -0,0 +1 @@\n+{REPLY}\n"}],
        spans=[SPAN | {"name": REPLY, "attributes": {REPLY: REPLY}}],
        **dict.fromkeys(("tags", "log", "diagnostics"), (REPLY,)),
        **dict.fromkeys(("description", "model"), REPLY),
        cost_usd=0.01,
        row={MARKUP[:70]: MARKUP[:70]},
    )


@pytest.fixture(scope="module")
def odd_project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("odd")).write({"evals/.keep": ""})
    for run_id, outcome in (("r1", "passed"), ("r2", "failed")):
        link = "javascript:window.ran=1"
        record = run(run_id, f"{MARKUP}/Model", eval_ids=IDS, flow_run_url=link)
        attempts = [_attempt(eval_id, run_id, outcome) for eval_id in IDS]
        save(Store(str(project.root / ".evalyard")), record, attempts)
    save(Store(str(project.root / ".evalyard")), HOSTILE_RUN, [_hostile_files()])
    return project


@pytest.fixture(scope="module", params=["served", "exported"])
def odd_site(request, odd_project):
    if request.param == "served":
        with viewing(odd_project) as url:
            yield url
    else:
        odd_project.cli("view", "--out", "site")
        yield (odd_project.root / "site" / "index.html").as_uri()


def assert_inert(tab):
    expect(tab.locator("main")).to_contain_text(MARKUP.partition("/")[2])
    assert tab.locator(".injected, [href^=javascript]").count() == 0
    assert tab.evaluate("window.ran") is None
    assert not {"\x1b", "\x07"} & set(tab.content())


def test_markup_and_escapes_show_as_text_on_every_screen(new_tab, odd_site):
    # With the policy off, so that this shows the escaping itself to hold.
    tab = new_tab(bypass_csp=True)
    tab.goto(odd_site)
    assert_inert(tab)
    for link in (".members th a", ".primary", ".primary", "#changes a", ".heads a"):
        tab.locator(link).first.click()
        tab.wait_for_load_state()
        assert_inert(tab)
    expect(tab.locator(".step.assistant .prose")).to_have_text(rf"{MARKUP}\x1b[31mred\x07passed")


def test_markdown_and_files_stay_inert(new_tab, odd_site):
    tab = new_tab(bypass_csp=True)
    address = odd_site.removesuffix("index.html") + paths.attempt(HOSTILE_RUN, "files", 0)
    tab.goto(address)
    tab.keyboard.press("e")
    expect(tab.locator(".markdown td")).to_have_text([MARKUP])
    links = tab.locator(".markdown a[href]").evaluate_all("(all) => all.map((one) => one.href)")
    assert links == ["https://elsewhere.example/seen.png", "https://elsewhere.example/%22x"]
    assert tab.locator("main :is(img, iframe, object, svg script, [style], [onerror])").count() == 0
    assert_inert(tab)
    files = tab.locator(".attachment a").evaluate_all(
        "(all) => all.map((a) => [a.href, a.download])"
    )
    assert [name for _, name in files] == ["a.html.txt", "a.svg.txt", "a.png", "run.bat.txt"]
    for url, _ in files:
        with build_opener(ProxyHandler({})).open(url) as file:
            assert file.headers["Content-Type"] == "application/octet-stream"
            assert b"window.ran" in file.read()


def test_any_id_has_a_page_of_its_own(tab, odd_site):
    tab.goto(odd_site)
    tab.locator(".members th a").first.click()
    expect(tab.locator("#grid-body th a")).to_have_text(IDS)
    both = tab.locator("#grid-body :is(th, td:last-child) a")
    links = both.evaluate_all("(all) => all.map((one) => one.href)")
    opener = build_opener(ProxyHandler({}))
    for eval_id, link in zip(IDS * 2, links[::2] + links[1::2], strict=True):
        with opener.open(link) as page:
            assert f"<h1>{escape(eval_id)}</h1>" in page.read().decode().replace("<wbr>", "")
