"""What needs a cluster that is not shared: a lost leaf, and a token that may see little."""

import json

import pytest
from playwright.sync_api import expect

from tests.api.samples import ENDLESS
from tests.support.cluster import Cluster, wait_until

READER = {"name": "dashboard", "token": "a-token-for-reading", "role": "read", "datasets": ["open"]}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("own"), leaves=1, tokens=json.dumps([READER])) as running:
        yield running


def test_a_limited_token_sees_only_its_own(blank_page, cluster):
    page = blank_page
    cluster.query("CREATE SCHEMA open; CREATE SCHEMA closed")
    page.goto(f"{cluster.url}/console/#token={READER['token']}")
    expect(page.locator("aside strong")).to_have_text(["open"])
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    page.get_by_role("link", name="Cluster", exact=True).click()
    expect(page.locator(".member h3").first).to_have_text("Root")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_dropped_attempt_is_shown_with_its_cause(page, cluster):
    page.get_by_label("SQL").fill(ENDLESS)
    page.keyboard.press("Control+Enter")
    wait_until(lambda: cluster.tree().leaves[0].busy_slots)
    address = cluster.tree().leaves[0].address
    cluster.services("leaf")[0].kill()

    expect(page.locator(".notice.warning")).to_contain_text(f"Attempt 1 was dropped: {address}")
    expect(page.locator(".stage.running").first).to_be_visible()
    page.get_by_role("button", name="Attempt 1").click()
    expect(page.locator(".stage.failed").first).to_be_visible()
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator(".badge.cancelled")).to_be_visible()
    job_id = page.get_by_role("link", name="Link to this job").get_attribute("title")
    assert f"Attempt 1 was dropped: {address}" in cluster.cli("show", "--job", job_id).stdout
