"""Every screen in a real browser, served and exported."""

import json
import os
import re

import pytest
from playwright.sync_api import expect

from tests.viewer.shop import BROKEN, EVALS, NIGHTS, run_id
from tests.viewer.sites import BEFORE, LAST, SCREENS

LOOKS = {
    "served": ("", {"viewport": {"width": 1280, "height": 800}, "color_scheme": "light"}),
    "exported": ("zh/", {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark"}),
}
DRAWN = {
    "overview": "canvas[width]",
    "experiment": "canvas[width]",
    "run": "#grid-body a.cell",
    "attempt": "#failure",
    "coding": ".span",
    "eval": ".turned",
    "ranking": "#ranking a",
    "slices": "#slices a",
    "choice": "tbody a",
    "compare": "#changes a",
    "pair": "#difference",
}


def evals_shown(tab):
    return tab.locator("#grid-body th a")


@pytest.mark.parametrize("look", LOOKS)
def test_every_screen_is_drawn_and_fits_its_window(new_tab, look, request):
    """EVALYARD_TEST_SCREENSHOTS names a folder for a picture of each."""
    prefix, options = LOOKS[look]
    site, tab = request.getfixturevalue(look), new_tab(**options)
    for name, path in SCREENS.items():
        assert tab.goto(site + prefix + path).ok
        expect(tab.locator(DRAWN[name]).first).to_be_visible()
        assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth"), name
        if folder := os.environ.get("EVALYARD_TEST_SCREENSHOTS"):
            tab.screenshot(path=f"{folder}/{name}-{look}.png", full_page=True)


def test_the_overview_shows_the_reports_figures(tab, served, shop_project):
    reports = json.loads(shop_project.cli("report", LAST, "--json").stdout)["experiments"]
    tab.goto(served)
    expect(tab.locator("h1")).to_have_text("Shop assistant")
    expect(tab.locator("h2")).to_have_text(["Needs attention", "support", "coding"])
    for report in reports:
        if report["experiment"] == "support/small":  # Its row is of a later run.
            continue
        low, high = report["ci95"]
        row = tab.get_by_role("row").filter(has_text=report["experiment"])
        expect(row).to_contain_text(f"{report['pass_rate']:.1%} {low:.1%} – {high:.1%}")
    large = tab.get_by_role("row").filter(has_text="support/large")
    flow_run = f"https://prefect.example/runs/flow-run/{NIGHTS - 1}"
    expect(large.get_by_role("link", name="Flow run")).to_have_attribute("href", flow_run)
    large.get_by_role("link", name="worse").click()
    expect(tab).to_have_url(served + SCREENS["compare"])


def test_a_point_on_a_chart_opens_its_run(tab, exported):
    tab.goto(exported)
    expect(tab.locator("canvas")).to_have_count(2)
    expect(tab.locator(".absent")).to_contain_text(["reports its usage", "second complete"])
    for kind in ("cost", "time"):
        expect(tab.locator(f"[data-chart={kind}]").first).to_have_attribute(
            "width", re.compile(".")
        )
    canvas = tab.locator("[data-chart=cost]")
    place = canvas.evaluate(
        "(one) => Chart.getChart(one).getDatasetMeta(0).data[0].getCenterPoint()"
    )
    canvas.click(position=place)
    expect(tab).to_have_url(exported + SCREENS["run"])


def test_a_filtered_rerun_hides_no_eval(tab, served):
    tab.goto(f"{served}runs/{run_id(NIGHTS)}/support~small/index.html")
    expect(evals_shown(tab)).to_have_text(EVALS[:2])
    tab.get_by_role("link", name="See them all").click()
    expect(evals_shown(tab)).to_have_text(EVALS)
    expect(tab.locator("#runs tbody tr:visible")).to_have_count(5)
    tab.locator("#all-runs summary").click()
    expect(tab.locator("#runs tbody tr").last).to_be_visible()
    for eval_id, run in ((EVALS[0], run_id(NIGHTS)), (EVALS[2], LAST)):
        expect(tab.get_by_role("link", name=eval_id)).to_have_attribute("href", re.compile(run))


def test_the_grid_is_searched_and_filtered_in_its_url(tab, exported):
    tab.goto(exported + SCREENS["run"])
    expect(tab.locator("#grid-body a.cell")).to_have_count(3 * len(EVALS))
    tab.get_by_role("button", name=f"failed {len(BROKEN)}").click()
    tab.get_by_role("searchbox").fill("REFUNDS/")
    tab.reload()
    expect(evals_shown(tab)).to_have_text(["refunds/partial", "refunds/twice"])
    tab.get_by_role("searchbox").fill("such order: 1024")
    expect(evals_shown(tab)).to_have_text(BROKEN[:5])
    tab.get_by_role("searchbox").fill("nothing like it")
    expect(tab.get_by_text("No eval matches")).to_be_visible()


def test_failures_are_grouped_by_assertion_and_by_error(tab, served):
    tab.goto(served + SCREENS["run"])
    groups = ['27× t.message_includes("Thursday")', '15× turn.called_tool("track_parcel"']
    expect(tab.locator("#by-assertion li")).to_contain_text(groups)
    expect(tab.locator("#by-assertion li")).to_have_count(2)
    examples = [f"orders/{name} #0" for name in ("customs", "late", "lost", "pickup")]
    expect(tab.locator("#by-assertion li").last.locator(".row a")).to_have_text(examples)
    expect(tab.locator("#by-error li")).to_contain_text("2× 503 from the helpdesk")
    tab.locator("#by-assertion").get_by_role("link", name="called_tool").click()
    expect(evals_shown(tab)).to_have_text(BROKEN[:5])
    tab.get_by_role("link", name="billing/vat #1").click()
    expect(tab.locator("#error > pre")).to_have_text("503 from the helpdesk after 5 tries")
    expect(tab.locator("#error .tag")).to_have_text(["infra", "phase: test"])


def test_an_attempt_says_what_failed_and_shows_the_conversation(tab, served):
    tab.goto(served + SCREENS["attempt"])
    expect(tab.locator("#failure")).to_contain_text("closest was track_parcel(order=1024)")
    expect(tab.locator("#line-1-8")).to_contain_text("turn.called_tool(")
    expect(tab.locator("#line-1-10 + .results")).to_contain_text("no message has 'Thursday'")
    said = ["has not arrived", "I should find", "find_customer", "No such order: 1024", "rejected"]
    expect(tab.locator(".step")).to_contain_text([*said, "Refund the order?", "✓ deny", "Sorry"])
    for words in ("0.00 < 0.70", "delivery date?", "The reply apologises"):
        expect(tab.locator("#judges")).to_contain_text(words)
    expect(tab.locator("#phases")).to_contain_text("test 3.4 s")
    tab.get_by_role("button", name="Copy").click()
    expect(tab.locator(".copied")).to_be_visible()
    assert tab.evaluate("getSelection().type") != "Range"
    copied = tab.evaluate("navigator.clipboard.readText()")
    assert copied == "evalyard run support/large orders/late"


def test_a_coding_attempt_has_its_diff_and_its_trace(tab, exported):
    tab.goto(exported + SCREENS["coding"])
    expect(tab.locator("#patch-1 summary > *")).to_have_text(["cart.py", "modified", "+3", "−1"])
    expect(tab.locator("#patch-1 [data-number='14'] .k")).to_have_text("return")
    expect(tab.locator("#patch-2")).to_contain_text("binary")
    spans = ["turn 9.5 s", "chat 2.9 s", "Read", "reviewer", "chat again", "Bash ✕ 2.7 s"]
    expect(tab.locator(".span summary")).to_contain_text(spans)
    tab.locator(".span summary", has_text="Read").click()
    tab.get_by_role("link", name="Show the tool call").click()
    expect(tab.locator("#transcript").get_by_text("class Cart:")).to_be_visible()


def test_a_changed_eval_opens_where_its_transcripts_part(tab, served):
    tab.goto(served + SCREENS["run"])
    tab.get_by_role("link", name="Compare with the previous run").click()
    expect(tab.locator("#verdict")).to_contain_text("Worse")
    tab.get_by_role("link", name="orders/late").click()
    expect(tab.locator("#difference")).to_be_in_viewport()
    expect(tab.locator("#difference")).to_contain_text("step 4")
    left, right = tab.locator("#a-4"), tab.locator("#b-4")
    expect(left.get_by_text("Northpost")).to_be_visible()
    expect(right.get_by_text("No such order")).to_be_visible()
    assert left.bounding_box()["y"] == right.bounding_box()["y"]


def test_the_server_compares_any_two_runs(tab, served):
    tab.goto(served + SCREENS["choice"])
    tab.locator("#side-a").select_option(f"{run_id(0)}/support~small")
    tab.locator("#side-b").select_option(f"{BEFORE}/support~large")
    tab.get_by_role("button", name="Compare").click()
    expect(tab.locator("#verdict")).to_contain_text("Better")


def test_the_keyboard_alone_gets_everywhere(tab, exported):
    def press(*keys, to):
        for key in keys:
            tab.keyboard.press(key)
        tab.wait_for_url(exported + to)

    tab.goto(exported)
    press("j", "j", "j", "k", "k", "Enter", to=SCREENS["run"])
    press("u", to="experiments/support~large/index.html")
    press("/", *"orders/late", "Enter", "Enter", to=SCREENS["attempt"])
    press("]", to=SCREENS["attempt"].replace("0.html", "1.html"))
    tab.keyboard.press("e")
    expect(tab.locator("details.step:not([open])")).to_have_count(0)
    press("u", to=SCREENS["run"])
    press("c", to=SCREENS["choice"])
    press("Tab", "Enter", to=SCREENS["choice"] + "#content")


def test_the_language_switch_keeps_the_view(new_tab, exported):
    tab = new_tab()
    tab.goto(f"{exported}{SCREENS['run']}?show=errored")
    tab.get_by_role("link", name="中文").click()
    expect(tab.locator("html")).to_have_attribute("lang", "zh-CN")
    expect(tab.locator(".brand")).to_have_text("商店助手")
    expect(tab.locator("#summary")).to_contain_text("与上一次运行相比，变差了")
    expect(tab.locator("#grid-body .badge")).to_have_text(["出错", "出错"])


def test_a_chinese_browser_gets_chinese_until_it_chooses_otherwise(new_tab, served):
    tab = new_tab(locale="zh-CN")
    tab.goto(served, wait_until="commit")
    tab.wait_for_url(f"{served}zh/index.html")
    tab.get_by_role("link", name="English").click()
    expect(tab.locator("h1")).to_have_text("Shop assistant")
    tab.goto(served)
    expect(tab.locator("h1")).to_have_text("Shop assistant")


def test_the_theme_follows_the_system_until_it_is_chosen(new_tab, served):
    tab = new_tab(color_scheme="dark")
    tab.goto(served)
    expect(tab.locator("body")).to_have_css("background-color", "rgb(16, 18, 22)")
    tab.get_by_role("button", name="Light or dark theme").click()
    tab.goto(served + SCREENS["choice"])
    expect(tab.locator("body")).to_have_css("background-color", "rgb(246, 246, 243)")


def test_an_export_opens_straight_from_its_folder(tab, export_folder):
    tab.goto((export_folder / "index.html").as_uri())
    tab.locator(".members").get_by_role("link", name="support/large").click()
    tab.get_by_role("searchbox").fill("1024")
    expect(evals_shown(tab)).to_have_text(BROKEN[:5])
    tab.get_by_role("link", name="orders/late").click()
    expect(tab.locator("#failure")).to_have_css("border-radius", "10px")
