"""The label queue, in a real browser and with no mouse."""

import base64

import httpx
from playwright.sync_api import expect

from evalyard.results import Results
from evalyard.results.analysis.judged import judged_in
from tests.labels.kit import judged, stored
from tests.viewer.sites import viewing

QUEUE = "label/r1/baseline/"
PIXEL = "R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw=="


def label(tab, key, labelled):
    with tab.expect_navigation():
        tab.keyboard.press(key)
    assert tab.inner_text("#progress") == f"{labelled} of 60 labelled"


def test_fifty_labels_by_keyboard_survive_a_reload_and_a_restart(project, tab):
    files = [{"mime_type": "image/gif", "data_base64": PIXEL}]
    cases = {f"case/{n}": [judged(True, f"<b>{n}</b>", files=files)] for n in range(60)}
    store, given = stored(project, cases), {}

    def label_up_to(count):
        while len(given) < count:
            number = int(tab.inner_text("#material").strip("</b>"))
            given[f"case/{number}"] = number % 2 == 0
            label(tab, "ny"[number % 2 == 0], len(given))

    with viewing(project) as url:
        tab.goto(f"{url}runs/r1/baseline/index.html")
        label(tab, "a", 0)
        assert "REASONS" not in tab.content()
        assert tab.eval_on_selector("#item img", "image => image.naturalWidth") == 1
        label_up_to(25)
        tab.reload()
        label(tab, "b", 25)
        expect(tab.locator("[aria-pressed=true]")).to_have_count(1)
        label(tab, "s", 25)
    tab.keyboard.press("y")
    expect(tab.locator("#unsaved")).to_be_visible()
    with viewing(project) as url:
        tab.goto(f"{url}{QUEUE}index.html")
        label_up_to(50)
        tab.goto(f"{url}zh/runs/r1/baseline/index.html")
        expect(tab.locator("#summary")).to_contain_text("随机标注：50")
    found = Results(store).sql("select eval_id, passed from labels where random").fetchall()
    assert dict(found) == given


def test_the_write_is_closed_to_other_origins_and_absent_from_an_export(project):
    files = [{"mime_type": "application/pdf", "data_base64": base64.b64encode(b"%PDF-").decode()}]
    store = stored(project, {"case": [judged(True, files=files)]})
    [one] = judged_in(Results(store), "r1")
    with viewing(project) as url, httpx.Client(base_url=url, trust_env=False) as client:
        write, own = f"{QUEUE}{one.label_id}/yes", {"origin": url.rstrip("/")}
        for headers in ({}, {"origin": "null"}, {"origin": "http://127.0.0.1:1"}):
            assert client.post(write, headers=headers).status_code == 403
        rebound = {"host": "other.example", "origin": "http://other.example"}
        assert client.post(write, headers=rebound).status_code == 400
        assert client.get(write, headers=own).status_code == 404
        assert client.post(f"{QUEUE}L0/yes", headers=own).status_code == 404
        assert not Results(store).has_labels("r1")
        assert "attachment" in client.get(f"{QUEUE}{one.label_id}/0").headers["content-disposition"]
        assert client.post(write, headers=own).status_code == 204
        assert "Everything has a label" in client.get(f"{QUEUE}index.html").text
    project.cli("view", "--out", "public")
    public = project.root / "public"
    pages = [file.read_text() for file in (*public.rglob("*.html"), *public.glob("static/js/*"))]
    assert pages and not [page for page in pages if "data-post" in page or QUEUE in page]
