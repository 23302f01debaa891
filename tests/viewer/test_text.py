"""Whatever an agent or a dataset says stays text."""

from urllib.request import ProxyHandler, build_opener

import pytest
from markupsafe import escape
from playwright.sync_api import expect

from evalyard.results.store.writer import Store
from tests.store.samples import SPAN, attempt, run, turn
from tests.support import Project
from tests.viewer.shop import call, save, say
from tests.viewer.sites import viewing

MARKUP = '</script></pre>"><script>window.ran = 1</script><img class=injected src=x>{{ 7 * 7 }}'
REPLY = f"{MARKUP}\x1b[31mred\x07"
IDS = [MARKUP, "../../up", "a b?c#d%2F", "Case", "case", "退款/部分", "x" * 300, "index.html"]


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
    )


@pytest.fixture(scope="module")
def odd_project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("odd")).write({"evals/.keep": ""})
    for run_id, outcome in (("r1", "passed"), ("r2", "failed")):
        link = "javascript:window.ran=1"
        record = run(run_id, f"{MARKUP}/Model", eval_ids=IDS, flow_run_url=link)
        attempts = [_attempt(eval_id, run_id, outcome) for eval_id in IDS]
        save(Store(str(project.root / ".evalyard")), record, attempts)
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


def test_any_id_has_a_page_of_its_own(tab, odd_site):
    tab.goto(odd_site)
    tab.locator(".members th a").click()
    expect(tab.locator("#grid-body th")).to_have_text(IDS)
    links = tab.locator("#grid-body th a").evaluate_all("(all) => all.map((one) => one.href)")
    opener = build_opener(ProxyHandler({}))
    for eval_id, link in zip(IDS, links, strict=True):
        with opener.open(link) as page:
            assert f"<h1>{escape(eval_id)}</h1>" in page.read().decode()
