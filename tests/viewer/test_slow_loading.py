"""What a reader does while a script is still on its way is not undone when it comes."""

import re
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.viewer.shop import BROKEN
from tests.viewer.sites import SCREENS


@contextmanager
def held_back(tab, pattern):
    """The request is made within the block, and answered at its end."""
    held = []
    tab.route(pattern, lambda route: held.append(route), times=1)
    yield
    while not held:
        tab.wait_for_timeout(20)
    held[0].continue_()


@pytest.mark.parametrize("asked", ["", "?q=refunds"])
def test_words_typed_before_the_grid_is_drawn_are_searched_for(new_tab, exported, asked):
    tab = new_tab()
    with held_back(tab, "**/grid.js"):
        tab.goto(exported + SCREENS["run"] + asked, wait_until="commit")
        tab.get_by_role("searchbox").fill("10")
    tab.wait_for_load_state()
    tab.keyboard.type("24")
    expect(tab.get_by_role("searchbox")).to_have_value("1024")
    expect(tab.locator("#grid-body th a")).to_have_text(BROKEN[:5])
    expect(tab).to_have_url(re.compile(r"\?q=1024$"))


def test_words_typed_before_a_transcript_is_ready_are_searched_for(new_tab, exported):
    tab = new_tab()
    with held_back(tab, "**/transcript.js"):
        tab.goto(exported + SCREENS["attempt"], wait_until="commit")
        tab.get_by_role("searchbox").fill("find_customer")
    expect(tab.locator(".step:visible")).to_have_text([re.compile("find_customer")])
    expect(tab).to_have_url(re.compile(r"\?find=find_customer$"))


def test_a_row_keeps_the_focus_when_the_search_of_transcripts_ends(new_tab, exported):
    tab = new_tab()
    tab.goto(exported + SCREENS["run"])
    with held_back(tab, "**/words.js*"):
        tab.get_by_role("searchbox").fill("orders/late")
        tab.keyboard.press("Enter")
        expect(tab.get_by_role("link", name="orders/late", exact=True)).to_be_focused()
    expect(tab.locator("#grid-body")).to_have_attribute("aria-busy", "false")
    tab.keyboard.press("Enter")
    expect(tab).to_have_url(exported + SCREENS["attempt"])
