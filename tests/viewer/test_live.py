"""The served site follows the store."""

from playwright.sync_api import expect

from tests.store.samples import attempt, ended, run
from tests.viewer.shop import save
from tests.viewer.sites import viewing


def test_a_run_is_followed_from_an_empty_store_to_its_end(tab, project, store):
    record = run(eval_ids=["one", "two", "three"])
    with viewing(project) as url:
        tab.goto(url)
        expect(tab.get_by_text("No runs yet")).to_be_visible()
        assert not (project.root / ".evalyard").exists()

        writer = store.begin(record, {})
        writer.append(attempt("one"))
        expect(tab.locator("tbody")).to_contain_text("1 passed · 2 incomplete")
        expect(tab.locator("tbody")).to_contain_text("running")

        tab.goto(f"{url}runs/r1/baseline/")
        tab.get_by_role("searchbox").press_sequentially("two")
        writer.append(attempt("two", outcome="failed"))
        expect(tab.locator("#grid-body .badge")).to_have_text(["failed"])
        tab.keyboard.type("x")
        expect(tab.get_by_role("searchbox")).to_have_value("twox")

        tab.goto(f"{url}runs/r1/baseline/")
        tab.locator("h1").select_text()
        writer.append(attempt("two", outcome="skipped"))
        tab.get_by_role("button", name="Show them").click()
        expect(tab.locator("#grid-body .badge")).to_have_text(["passed", "skipped", "incomplete"])

        assert tab.goto(f"{url}runs/r1/baseline/three/0.html").status == 404
        writer.append(attempt("three"))
        writer.finish(ended(record))
        expect(tab.locator("#transcript")).to_contain_text("On its way.")

        tab.locator("h1").evaluate("(heading) => heading.id = 'untouched'")
        with tab.expect_response("**/0.html"):
            save(store, run("r2", "other"), [attempt(run_id="r2", experiment="other")])
        tab.wait_for_event("request")
        expect(tab.locator("#untouched")).to_be_visible()
        tab.goto(url)
        expect(tab.locator("tbody").first).to_contain_text("2 passed · 1 skipped")


def test_a_long_grid_comes_in_pages_and_is_searched_whole(tab, project, store):
    ids = [f"row/{number:03}" for number in range(250)]
    save(store, run(eval_ids=ids), map(attempt, ids))
    with viewing(project) as url:
        tab.goto(f"{url}runs/r1/baseline/?page=2")
        tab.get_by_role("button", name="Next").click()
        expect(tab.locator("#grid-body th")).to_have_text(ids[200:])
        expect(tab.get_by_role("button", name="Next")).to_be_disabled()
        tab.get_by_role("searchbox").fill("49")
        expect(tab.locator("#grid-body th")).to_have_text(["row/049", "row/149", "row/249"])


def test_a_real_run_is_shown(tab, project):
    project.cli("init")
    project.cli("run")
    with viewing(project) as url:
        tab.goto(url)
        tab.get_by_role("link", name="baseline").last.click()
        tab.locator("#grid-body a.cell").first.click()
        expect(tab.locator(".line[data-tone=passed]").first).to_be_visible()
        expect(tab.locator(".step.assistant").first).to_be_visible()
