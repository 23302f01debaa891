"""In a browser: an eval's history, filters, and all that a transcript and a run can show."""

import re

from playwright.sync_api import expect

from tests.viewer.nights import ARABIC, run_id

SLICED = f"runs/{run_id(2)}/more~sliced/index.html"
RICH = f"runs/{run_id(1)}/more~rich/"


def shown(tab):
    return tab.locator("#grid-body th a")


def test_an_eval_is_seen_night_by_night_with_the_commit_that_changed_it(tab, nightly):
    tab.goto(f"{nightly}experiments/confirmed/?show=flaky")
    expect(shown(tab)).to_have_text(["moody"])
    tab.goto(f"{nightly}experiments/confirmed/?q=broke")
    tab.get_by_role("link", name="History").click()
    expect(tab.locator("tbody .badge")).to_have_text(["failed", "failed", "failed", "passed"])
    expect(tab.locator(".turned")).to_contain_text("Began to fail at 22222222, after 11111111")
    tab.get_by_role("link", name="Compare the two transcripts").click()
    expect(tab.locator(".heads [data-tone]")).to_have_text(["passed", "failed"])
    tab.goto(f"{nightly}evals/q~0000/")
    expect(tab.locator("h2")).to_have_text(["cached", "model", "smoke", "z/halted"])
    expect(tab.locator(".nights").last).not_to_contain_text("Began to fail")


def test_filters_combine_and_each_is_a_step_in_the_history(tab, nightly):
    tab.goto(nightly + SLICED)
    tab.get_by_role("combobox", name="tag").select_option("billing")
    expect(shown(tab)).to_have_text(["a", "b", "d", "e"])
    tab.locator("#by-assertion").get_by_role("link", name="lookup_billing").click()
    expect(shown(tab)).to_have_text(["a", "b"])
    tab.get_by_role("combobox", name="language").select_option("en")
    expect(shown(tab)).to_have_text(["b"])
    tab.go_back()
    expect(shown(tab)).to_have_text(["a", "b"])
    tab.get_by_role("button", name="failure:").click()
    tab.keyboard.press("/")
    tab.keyboard.type("KETTLE is")
    expect(shown(tab)).to_have_text(["b", "e"])
    expect(tab.locator("[name=show]:visible")).to_have_text(["all 2", "failed 1", "passed 1"])
    tab.keyboard.press("Escape")
    expect(tab.get_by_role("searchbox")).not_to_be_focused()
    shared = tab.url
    tab.go_back()
    expect(shown(tab)).to_have_text(["a", "b", "d", "e"])
    tab.goto("about:blank")
    tab.goto(shared + "+wrong")
    expect(shown(tab)).to_have_text(["b"])
    expect(shown(tab)).to_be_in_viewport()


def test_a_transcript_has_numbered_steps_files_markdown_and_commands(tab, nightly):
    tab.goto(f"{nightly}{RICH}rich/0.html")
    steps = ["make seed", "Look.", "screenshot", "your order", "pytest"]
    expect(tab.locator(".step")).to_contain_text(steps)
    for image in tab.locator(".step img").all():
        image.scroll_into_view_if_needed()
        expect(image).to_have_js_property("naturalWidth", 96)
    expect(tab.locator(".step img")).to_have_count(2)
    expect(tab.locator("#step-2 pre")).to_have_text("id\n1042")
    expect(tab.locator(".markdown td")).to_have_text(["Kettle", "59.90"])
    expect(tab.locator(".markdown pre .k")).to_have_text("return")
    expect(tab.locator(".markdown p", has_text=ARABIC)).to_have_css("unicode-bidi", "plaintext")
    tab.keyboard.press("r")
    expect(tab.get_by_text("**your order**")).to_be_visible()
    expect(tab.locator(".markdown")).to_be_hidden()
    tab.get_by_role("link", name="5", exact=True).click()
    expect(tab).to_have_url(re.compile("#step-5$"))
    expect(tab.get_by_text("4 passed")).to_be_visible()
    tab.keyboard.press("/")
    tab.keyboard.type("seed")
    expect(tab.locator(".step-number:visible")).to_have_text(["1"])


def test_an_attempt_shows_its_tests_judges_calls_and_the_line_of_its_error(tab, nightly):
    tab.goto(f"{nightly}{RICH}rich/0.html")
    expect(tab.locator("#hidden-tests li")).to_contain_text(["assert -5 == 0", "test_total"])
    expect(tab.locator("#artifacts pre")).to_have_text("<report/>")
    for words in ("passed", "1.00 ≥ 0.50", "Is it polite?"):
        expect(tab.locator("#judges")).to_contain_text(words)
    figures = ["1,840, 212", "$0.0123", "0 ms", "400 ms", "1.5 s"]
    expect(tab.locator("#model-calls td")).to_have_text(figures)
    tab.goto(f"{nightly}{RICH}crash/0.html")
    expect(tab.locator(".line[data-tone=errored]")).to_contain_text('t.respond("deny")')


def test_scores_have_trends_and_slices(tab, nightly):
    tab.goto(nightly + SLICED)
    recall = tab.locator("#scores tr", has_text="recall")
    expect(recall.locator("b")).to_have_text("0.450")
    expect(recall.locator("title")).to_have_text("0.810, 0.450")
    tab.get_by_role("link", name="By language").click()
    expect(tab.locator("#slices tbody tr")).to_contain_text(["de 0.0%", "en 25.0%"])
    tab.get_by_role("link", name="de", exact=True).click()
    expect(shown(tab)).to_have_text(["a"])


def test_a_base_a_bisection_and_a_ranking_have_their_tables(tab, nightly):
    tab.goto(f"{nightly}runs/{run_id(1)}/more~against/")
    expect(tab.locator("#against tbody tr > *")).to_have_text(["q", "regressed", "5 / 5", "0 / 5"])
    tab.get_by_role("link", name="Newer").click()
    expect(tab.locator("#summary")).to_contain_text("bbbbbbbb broke q")
    expect(tab.locator("#probes td")).to_have_text(["4 / 4", "0 / 3"])
    tab.locator("a.cell").click()
    expect(tab.locator("#transcript")).to_contain_text("On its way.")
    tab.goto(f"{nightly}runs/{run_id(1)}/cost~dear/")
    tab.get_by_role("link", name="Ranking").click()
    expect(tab.locator("#ranking tr", has_text="cost/cheap")).to_contain_text("$0.01")
