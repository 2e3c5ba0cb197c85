"""The dashboard in headless Chromium. Every test also fails on a console error or a request out."""

import os
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import pytest
from test_report import SAMPLE, A, B, C, D, made_up_bench, made_up_run, measurement, report

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

NAMES = (os.environ.get("SBPCHECK_CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
CHROMIUM = next(filter(None, map(shutil.which, NAMES)), None)
pytestmark = pytest.mark.skipif(
    not CHROMIUM, reason="no Chromium: put `chromium` on PATH, or set SBPCHECK_CHROMIUM"
)

MARKUP = "<img src=x onerror=alert(1)></script><b id=planted>&amp;#?%"
ODD_ID = f"future/{MARKUP}/+a b"
PROGRAM = "train/pipeline/mesh=2"
BACK = "cast/2/f32:4x2:B/to=S0"
VIEWS = ["overview", "maps", "failures", "cases", "speed", "traffic", "trends"]
VIEWS += [f"case?id={A}", f"case?id={quote(ODD_ID)}", "traffic?src=S0&dst=B"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Made-up runs: `mine` with a history, one full of markup, and the first release's sample."""
    root = tmp_path_factory.mktemp("runs")
    tile = {"rank": 1, "region": [[0, 4], [0, 8]], "start": [0, 0], "wrong_count": 1}
    tile |= {"got": [["-1234.5678"] * 8] * 4, "wrong": [[2, 1]], "want": [MARKUP]}
    excerpt = {"name": MARKUP, "type": "f32:4x8:B", "mesh": "2", "tiles": [tile]}
    wrong = {"status": "wrong", "reason": "rank 1 differs", "excerpt": excerpt}
    steady = {C: "pass", D: "unsupported", BACK: "pass", PROGRAM: "pass"}
    mine = made_up_run(root / "mine", {A: wrong, B: "pass", **steady}, 2, {"version": "2"})
    made_up_run(mine / "previous", {A: "pass", B: "error", **steady})
    for folder, day in ((mine, 2), (mine / "previous", 1)):
        timed = {"collective": "all_gather", "quartiles": [0.0009, 0.002], "raw_median": 0.0005}
        sweep = [
            measurement(n, bus_bandwidth=n * 500, least_bytes=n, sent_bytes=6 * n, **timed)
            | {"counted_by": MARKUP}
            for n in (1024, 4096, 2**20)
        ]
        failed = measurement(target="S1", status="wrong", reason=MARKUP, least_bytes=512)
        made_up_bench(folder, [*sweep, failed], day)
    melted = {"status": MARKUP, "reason": MARKUP, "details": [MARKUP * 5], "tags": [MARKUP]}
    odd = {ODD_ID: melted | {"suite": MARKUP}, A: "not_run"}
    other = made_up_run(root / "other", odd, 1, {"name": MARKUP}, complete=False)
    assert report(mine, other, SAMPLE, out=root / "site").exit_code == 0
    return root / "site"


@pytest.fixture(scope="module")
def context():
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM)
        yield browser.new_context(permissions=["clipboard-read", "clipboard-write"])
        browser.close()


@pytest.fixture
def page(context):
    page, errors, requests = context.new_page(), [], []
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    yield page
    page.close()
    folder = requests[0].partition("index.html")[0]
    assert [url for url in requests if not url.startswith(folder)] == []
    assert errors == []


def visit(page, site, view=""):
    """Open a view, and wait until it has taken the place of the last."""
    page.evaluate("document.querySelector('main')?.replaceChildren()")
    page.goto(f"{(site / 'index.html').as_uri()}#/{view}")
    page.wait_for_selector("main[aria-busy=false] h1")


def listed(page):
    return page.locator(".cases td:first-child .id")


def test_from_the_overview_to_a_real_dtensor_failure_and_its_repro(page, sbpcheck, tmp_path):
    pytest.importorskip("torch")
    name = "cast/2@1,0/f32:4:S0/to=B"
    assert sbpcheck("run", name, A, "--backend", "dtensor", "--expect", "none").returncode == 1
    assert report(sbpcheck.out, out=tmp_path / "site").exit_code == 0
    (group,) = sbpcheck.results()["groups"]
    (case,) = (case for case in sbpcheck.results()["cases"] if case["id"] == name)

    visit(page, tmp_path / "site")
    card = page.get_by_role("region", name="dtensor")
    expect(card).to_contain_text(sbpcheck.results()["backend"]["version"])
    expect(card).to_contain_text("50.0% of 2 cases pass")
    page.get_by_role("link", name="1 failed in dtensor cast").click()
    page.get_by_role("link", name=name).click()
    expect(page.locator(".verdict")).to_contain_text(case["reason"])
    expect(page.locator(".tile figcaption b")).to_have_text(["rank 0", "rank 1"])
    tiles = case["excerpt"]["tiles"]
    pairs = [pair for tile in tiles for pair in zip(tile["got"][0], tile["want"], strict=True)]
    expect(page.locator("td.wrong")).to_have_text([f"got {a}want {b}" for a, b in pairs])

    assert "redistribute" in group["script"]
    for what, text in (("repro command", group["repro"]), ("script", group["script"])):
        button = page.get_by_role("button", name=f"Copy {what}")
        button.click()
        expect(button).to_have_text("Copied")
        assert page.evaluate("navigator.clipboard.readText()") == text


def test_the_overview_keeps_unsupported_apart_and_leads_to_what_changed(page, site):
    visit(page, site)
    card = page.get_by_role("region", name="mine")
    expect(card).to_contain_text("66.7% of 6 cases pass")
    expect(card).to_contain_text("1 unsupported")
    expect(card).to_contain_text("1 regression · ▲ 1 fix since 2030-01-01 00:00 UTC (1)")
    expect(page.get_by_role("region", name=MARKUP)).to_contain_text("Incomplete run")
    expect(page.get_by_role("row", name="train")).to_contain_text("100%")
    card.get_by_role("link", name="1 regression").click()
    expect(listed(page)).to_have_text([A])
    expect(page.locator(".cases")).to_contain_text("was pass")


def test_by_keyboard_from_a_heat_map_to_a_case_and_back(page, site):
    visit(page, site, "maps")
    focused, press = page.locator(":focus"), page.keyboard.press
    for key in ("Tab", "Enter", "Tab", "Tab", "Tab"):  # past the header and two menus
        press(key)
    expect(focused).to_have_accessible_name("src S0, dst S0: 1 pass")
    press("ArrowDown")
    expect(focused).to_have_accessible_name("src B, dst S0: 1 pass")
    for key in ("ArrowUp", "ArrowRight", "ArrowRight"):
        press(key)
    expect(focused).to_have_text("✕")
    press("Enter")
    expect(listed(page)).to_have_text([A])
    for _ in range(9):  # four menus and four filters
        press("Tab")
    press("Enter")
    expect(page.locator("h1")).to_have_text(A)
    expect(page.locator("tr:nth-child(3) > td:nth-of-type(2).wrong")).to_have_count(1)
    page.go_back()
    expect(focused).to_have_text(A)
    page.go_back()
    expect(focused).to_have_accessible_name("src S0, dst B: 1 failed")


def test_search(page, site):
    visit(page, site)
    page.keyboard.press("/")
    page.keyboard.type("PIPE mesh")
    expect(listed(page)).to_have_text([PROGRAM])
    expect(page.get_by_role("searchbox")).to_be_focused()
    for query, found in (("cast/*:S0/to=S*", [B, C]), ("(", [ODD_ID]), ("no such id", [])):
        page.get_by_role("searchbox").fill(query)
        expect(listed(page)).to_have_text(found)


def test_a_link_holds_the_filters_and_the_run(page, site):
    visit(page, site)
    page.get_by_label("Run of mine").select_option(index=1)
    expect(page.locator("main")).to_contain_text("Showing an earlier run of mine")
    page.get_by_role("link", name="Cases", exact=True).click()
    page.get_by_label("Status", exact=True).select_option("error")
    expect(listed(page)).to_have_text([B])
    page.reload()
    expect(listed(page)).to_have_text([B])
    visit(page, site, "case?id=gone")
    expect(page.locator("main")).to_contain_text("None of the runs shown has this case")


def test_a_link_to_an_odd_id_on_a_static_host(page, site):
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=site.parent)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            page.goto(f"http://127.0.0.1:{server.server_port}/site/index.html#/failures")
            page.get_by_role("link", name="future/").click()
            page.get_by_role("button", name="Copy link").click()
            shared = page.evaluate("navigator.clipboard.readText()")
            page.goto("about:blank")
            page.goto(shared)
            assert page.locator("h1").text_content() == ODD_ID
            assert page.locator(".lead").text_content() == MARKUP
            assert page.locator(".tabs [aria-current] b").text_content() == MARKUP
        finally:
            server.shutdown()


def test_every_view_fits_a_phone_and_keeps_markup_as_text(page, site):
    page.set_viewport_size({"width": 340, "height": 700})
    for view in VIEWS:
        visit(page, site, view)
        assert page.evaluate("document.documentElement.scrollWidth") <= 340, view
        assert "onerror=alert(1)" in page.locator("main").text_content(), view
        assert page.locator("#planted, main img").count() == 0, view


def test_benchmarks_and_trends(page, site):
    visit(page, site, "speed")
    expect(page.locator("h1")).to_have_text("cast on mesh 2: bus bandwidth")
    page.locator(".u-over").hover(position={"x": 2, "y": 50})
    expect(page.locator(".tip li")).to_have_text(["1 KiB", "mine512 kB/s", "mine, raw1.02 MB/s"])
    expect(page.get_by_role("group", name="Not timed")).to_contain_text("wrong")
    visit(page, site, "traffic")
    expect(page.locator("a.cell")).to_have_text(["✕", "6"])
    page.get_by_role("link", name="S0 to B").click()
    expect(page.locator(".revealed td").last).to_have_text("6×")  # noqa: RUF001
    visit(page, site, "trends")
    expect(page.locator(".chart canvas")).to_have_count(3)


def test_the_theme_follows_the_system_until_it_is_switched(page, site):
    page.emulate_media(color_scheme="dark")
    visit(page, site)
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    page.get_by_role("button", name="Dark theme").click()
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "light")
