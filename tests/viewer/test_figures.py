"""In a browser: no figure says that a bad night was a good one."""

import pytest
from playwright.sync_api import expect

from evalyard.results.store.writer import Store
from evalyard.viewer import export
from evalyard.viewer.catalog import Catalog
from evalyard.viewer.rendering import Renderer
from tests.viewer import nights
from tests.viewer.nights import run_id


def row(tab, name):
    return tab.locator(".members tbody tr").filter(
        has=tab.get_by_role("link", name=name, exact=True)
    )


def compared(name, eval_id=None):
    return f"compare/{run_id(1)}/{name}/{run_id(2)}/{name}/{f'{eval_id}/' if eval_id else ''}"


@pytest.mark.parametrize(
    ("name", "night", "rate", "evals", "errors", "change"),
    [
        ("z/halted", 2, "0.0%", "20 errored", "20", "inconclusive"),
        ("smoke", 3, "0.0%", "3 failed", "0", "–"),
        ("cached", 2, "–", "10 passed · 10 failed", "0", "–"),
        ("model", 2, "0.0%", "1 failed", "0", "no clear change"),
    ],
)
def test_a_row_is_of_the_run_that_it_names(tab, nightly, name, night, rate, evals, errors, change):
    tab.goto(nightly)
    cells = row(tab, name).locator("td")
    expect(cells.first.get_by_role("link")).to_have_attribute("title", run_id(night))
    expect(cells).to_contain_text([f"Mar {night + 1}, 2026", rate, evals, errors, "–", change])
    expect(cells.locator(".rate b")).to_have_text(rate)


def test_each_rate_stands_beside_its_own_model(tab, nightly):
    tab.goto(nightly)
    expect(row(tab, "model").locator("th")).to_contain_text("shop · new")
    row(tab, "model").get_by_role("link", name="model").click()
    old = tab.locator("#runs tbody tr").filter(has_text="100.0%")
    expect(old.locator("td")).to_contain_text(["Mar 2, 2026", "old"])


def test_what_needs_attention_comes_first_from_every_folder(tab, nightly):
    tab.goto(nightly)
    first = tab.locator("#attention li").first
    expect(first).to_be_in_viewport()
    for words in ("z/halted", "halted", "20 errored", "The key was refused."):
        expect(first).to_contain_text(words)
    links = tab.locator("#attention li a").evaluate_all("(all) => all.map((one) => one.href)")
    assert f"{nightly}runs/{run_id(1)}/replayed/index.html" in links
    assert not [link for link in links if "cost~" in link]
    expect(row(tab, "smoke").locator("th")).to_contain_text("deleted")
    expect(row(tab, "cost/cheap").locator("th")).not_to_contain_text("deleted")


def test_the_table_and_the_chart_have_the_same_cost(tab, nightly):
    tab.goto(nightly)
    costs = tab.locator("section", has=row(tab, "cost/dear")).locator("td[data-label='Cost each']")
    expect(costs).to_have_text(["$0.01", "$0.03"])
    drawn = tab.locator("[data-chart=cost][width]").evaluate(
        "(one) => Chart.getChart(one).data.datasets.filter((d) => d.named).map((d) => d.data[0].x)"
    )
    assert drawn == pytest.approx([0.01, 0.03])


def test_reruns_are_counted_apart_and_a_regression_stays_one(tab, nightly):
    tab.goto(f"{nightly}runs/{run_id(2)}/confirmed/")
    expect(tab.locator(".figures")).to_contain_text("2 failed")
    expect(tab.locator("#by-assertion .badge")).to_have_text(["2×"])
    expect(tab.locator(".reruns")).to_contain_text("apart: 3")
    for page in ("experiments/confirmed/", f"runs/{run_id(3)}/confirmed/"):
        tab.goto(f"{nightly}{page}?show=regressed")
        expect(tab.locator("#grid-body th")).to_have_text(["broke"])


def test_two_transcripts_that_differ_are_never_called_the_same(tab, nightly):
    for eval_id, step in (("image", 1), ("flag", 2)):
        tab.goto(nightly + compared("pairs", eval_id))
        expect(tab.locator("#difference")).to_contain_text(f"differ here, at step {step}")
    tab.goto(nightly + compared("pairs", "diff"))
    expect(tab.locator("#difference")).to_contain_text("changed files differently")
    expect(tab.locator("#diffs .line[data-tone=added]")).to_have_text(["+ x = 1", "+ x = 1␍"])


def test_a_wrong_answer_that_became_a_crash_is_a_change(tab, nightly):
    tab.goto(nightly + compared("crashed"))
    expect(tab.locator("#shifts tbody tr > *")).to_contain_text(["q", "t.succeeded()", "errored"])
    expect(tab.locator("#shifts tbody tr")).to_have_count(1)
    expect(tab.locator("#changes")).not_to_contain_text("same outcome")
    tab.get_by_role("link", name="q", exact=True).click()
    expect(tab.locator("#difference")).to_contain_text("ended differently")


def test_a_turn_that_failed_comes_before_the_check_that_followed(tab, nightly):
    tab.goto(f"{nightly}runs/{run_id(1)}/more~rich/gave_up/0.html")
    first, second = tab.locator("section.callout").all()
    expect(first).to_contain_text("What failed first Turn 1 Turn 1 failed: the model is overloaded")
    expect(second).to_contain_text("What failed next")


def test_an_export_of_one_run_keeps_its_verdict(tab, tmp_path):
    store = Store(str(tmp_path / "store"))
    for night, fields in ((1, {}), (2, nights.failing())):
        nights.night(store, "shop", night, dict.fromkeys(nights.IDS[:8], fields))
    export.export(Catalog(store, 1), Renderer(None), tmp_path / "site")
    tab.goto((tmp_path / "site/index.html").as_uri())
    row(tab, "shop").get_by_role("link", name="worse").click()
    expect(tab.locator("#summary")).to_contain_text("Worse")


def test_seven_experiments_that_did_alike_each_have_a_name_and_a_colour(tab, tmp_path):
    store = Store(str(tmp_path / "store"))
    for number in range(7):
        nights.night(store, f"models/m{number}", 1, {"q": {"cost_usd": 0.01 + number / 1e5}})
    export.export(Catalog(store), Renderer(None), tmp_path / "site")
    tab.goto((tmp_path / "site/index.html").as_uri())
    named, colours = tab.locator("[data-chart=cost][width]").evaluate("""(canvas) => {
        const chart = Chart.getChart(canvas);
        return [chart.named, chart.data.datasets.map((one) => one.borderColor)];
    }""")
    assert len(named) == len(set(colours)) == 7
