"""The dashboard in headless Chromium. Every test also fails on a console error or a request out."""

import os
import re
import shlex
import shutil
import signal
import threading
from contextlib import nullcontext
from functools import partial
from glob import glob
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from folders import DOCS, PLANTED, SAMPLES
from made_up import A, B, C, D, Site, made_up_bench, made_up_run, measurement, passing
from typer.testing import CliRunner

from sbpcheck.bench import rounds
from sbpcheck.cli import app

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
CHAIN = "cast/2/f32:4:S0/to=B/+sqrt"
# On a heat map, it shares neither a row nor a column with another cell.
APART = "cast/2/f32:4x2:Pmax/to=Pmax"
SUM, MEAN = "sum/2/f32:4:S0", "mean/2/f32:4:S0"
MODEL, FUNCTION = "user/plan/mesh=dp:2,tp:2", "user/f/2/f32:4:S0/f32:4:P/backward=1"
OPDB = "opdb/nn.functional.conv1d/2/f32:4:S0/sample=0"
SCRIPT, REPORT = f"print({MARKUP!r})\n", f"# A title\n\n{MARKUP}\n"
SLOWER = measurement(4096)["id"]
TIMES = "\N{MULTIPLICATION SIGN}"


def mine(root):
    """Version 2 on day 1, and then version 1, which has other faults."""
    tile = {"rank": 1, "region": [[0, 4], [0, 8]], "start": [0, 0], "wrong_count": 1}
    tile |= {"got": [["-1234.5678"] * 8] * 4, "wrong": [[2, 1]], "want": [MARKUP]}
    excerpt = {"name": MARKUP, "type": "f32:4x8:B", "mesh": "2", "tiles": [tile]}
    wrong = {"status": "wrong", "reason": "rank 1 differs", "excerpt": excerpt}
    known = {"status": "wrong", "expected": "uneven-total: It adds the padding."}
    steady = {C: "pass", D: "unsupported", APART: "pass", PROGRAM: "pass", CHAIN: "pass"}
    steady |= passing(120, "relu/2/f32:{}:S0")
    old = {A: "pass", B: "error", SUM: known, MEAN: known | {"status": "error"}}
    made_up_run(root / "mine" / "previous", old | steady, 1, {"version": "2"})
    group = {"id": A, "mode": "eager", "count": 1, "script": SCRIPT, "report": REPORT}
    group["title"] = f"A gather loses a row {MARKUP}"
    new = {A: wrong, B: "pass", SUM: "pass", MEAN: "pass"}
    return made_up_run(root / "mine", new | steady, 2, groups=[group])


def benches(root):
    """Like the default benchmarks: sweeps on one axis, and more casts of one size on two."""
    for day in range(1, 6):
        timed = {"collective": "all_gather", "quartiles": [0.0009, 0.002], "raw_median": 0.0005}

        def cast(size, excess=1, timed=timed, **fields):
            sent = {"least_bytes": size, "sent_bytes": excess * size, "counted_by": MARKUP}
            return measurement(size, bus_bandwidth=size * 500, **sent | timed | fields)

        rows = [cast(1024), cast(4096, median=0.005 if day >= 4 else 0.001), cast(2**20)]
        rows += [cast(2**20, 2, tensor="f32:4x65536", median=0.009 if day == 2 else 0.001)]
        rows += [cast(1024, 6, tensor="f16:128x4"), cast(1024, source="P")]
        rows += [measurement(target="S1", status="wrong", reason=MARKUP, least_bytes=512)]
        sources = ["S0,S0", "S0,S1", "S1,S0", "S1,S1", "S0,B", "B,S0", "S1,B", "B,S1"]
        rows += [cast(4096, source=source, target="B,B", mesh="2x2") for source in sources]
        yield made_up_bench(root / f"bench{day}", rows, day)


def checks(root):
    modules = ["embed", "block", "block.norm", "block.norm2", "head"]
    model = {"status": "wrong", "modules": modules, "where": "block.norm2.weight"}
    why = [{"id": FUNCTION, "mode": "eager", "count": 1, "no_script": "it is a lambda"}]
    known = {"status": "wrong", "expected": "conv-adds-bias: It adds the bias on each rank."}
    yield made_up_run(root / "model", {MODEL: model}, 3, command="sbpcheck.check_model(plan, ...)")
    command = "sbpcheck.check(f, ...)"
    yield made_up_run(root / "function", {FUNCTION: "error"}, 4, command=command, groups=why)
    others = {OPDB.replace("1d", "2d"): known | {"status": "error"}}
    yield made_up_run(root / "opdb", {OPDB: known} | others, 5)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Made-up runs: `mine` with a history, one full of markup, and the first release's sample."""
    root = tmp_path_factory.mktemp("runs")
    melted = {"status": MARKUP, "reason": MARKUP, "details": [MARKUP * 5], "tags": [MARKUP]}
    odd = {ODD_ID: melted | {"suite": MARKUP}, A: "not_run", B: {"status": "wrong", "mode": "jit"}}
    other = made_up_run(root / "other", odd, 1, {"name": MARKUP}, complete=False)
    site = Site(root / "site")
    site(mine(root), other, SAMPLES / "results-1.json", *benches(root), *checks(root))
    return site


@pytest.fixture(scope="module")
def tab():
    """One for all tests, as a new one costs more than most tests do."""
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])
        page = browser.new_page(permissions=["clipboard-read", "clipboard-write"])
        errors, requests = [], []
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: requests.append(request.url))
        yield SimpleNamespace(page=page, errors=errors, requests=requests)
        browser.close()


@pytest.fixture
def page(tab):
    tab.errors.clear()
    tab.page.set_viewport_size({"width": 1100, "height": 600})
    yield tab.page
    assert [url for url in tab.requests if not re.match(r"file:|http://127\.0\.0\.1:", url)] == []
    assert tab.errors == []


def open_url(page, url):
    """Wait until the view has taken the place of the last."""
    page.evaluate("document.querySelector('main')?.replaceChildren()")
    page.reload() if page.url == url else page.goto(url)
    page.wait_for_selector("main[aria-busy=false] h1")


def visit(page, site, view=""):
    open_url(page, f"{(site.out / 'index.html').as_uri()}#/{view}")


def listed(page):
    return page.locator(".cases td:first-child .id")


def copied(page, button):
    button.dispatch_event("click")
    expect(button).to_have_text("Copied")
    return page.evaluate("navigator.clipboard.readText()")


def nightly_commands():
    """Those that the docs begin with, by their names."""
    block = re.search(r"(?s)```sh\n(.*?)```", (DOCS / "dashboard.md").read_text())[1]
    lines = block.replace("--backend dtensor", "--backend nightly:Nightly").splitlines()
    return {words[1]: words[1:] for words in map(shlex.split, lines)}


def test_five_nights_of_the_documented_commands(page, tmp_path, monkeypatch):
    commands, site = nightly_commands(), Site(tmp_path / "site")
    ids = [f"cast/2/f32:{length}:S0/to=B" for length in (2, 4, 6, 8)]
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(PLANTED)
    monkeypatch.setenv("PYTHONPATH", str(PLANTED), prepend=os.pathsep)
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # The commands run in this process.
    # Measuring the machine's speed takes one more process a night, and no view shows it.
    monkeypatch.setattr(rounds, "ring_session", nullcontext)
    monkeypatch.setattr(rounds, "time_fixed_work", lambda *_: None)

    def sbpcheck(name, *more, code=0):
        words = [each for word in commands[name] for each in sorted(glob(word)) or [word]]
        monkeypatch.setattr("sys.argv", ["sbpcheck", *words, *more])
        done = CliRunner().invoke(app, [*words, *more])
        assert done.exit_code == code, done.output

    # Night 5's fault is in a length that is timed too, so its benchmark run fails.
    for night, wrong in enumerate(["", "", "2", "", "6"], 1):
        monkeypatch.setenv("NIGHT", str(night))
        monkeypatch.setenv("WRONG_LENGTHS", wrong)
        sbpcheck("run", *ids, "--shrink=0", f"--seed={night // 4}", code=bool(wrong))
        if night == 5:
            sbpcheck("run", ids[0], "--shrink=0")
        sbpcheck("bench", *ids[2:], "--rounds=1", code=night == 5)
        sbpcheck("report")
        if night == 3:
            visit(page, site, f"case?backend=nightly&id={ids[0]}")
            shared = page.url
            shutil.rmtree("runs")  # A new machine, with only the site.

    page.goto("about:blank")
    open_url(page, shared)
    expect(page.locator(".verdict")).to_contain_text("wrong")
    expect(page.locator(".tile figcaption b")).to_have_text(["rank 0", "rank 1"])
    expect(page.locator(".warning")).to_contain_text("Showing an earlier run of nightly: 0.3")

    visit(page, site)
    card = page.get_by_role("region", name="nightly")
    for text in ("75.0% of 4 cases pass", "only 1 of 4 cases", "2 benchmarks timed"):
        expect(card).to_contain_text(text)
    expect(card.locator("option")).to_have_text([re.compile(f"^0.{n} ") for n in "554321"])
    expect(card.locator(".later").last).to_contain_text("benchmarks failed")
    card.get_by_role("link", name="1 regression").click()
    expect(page.locator(".outcome-summary h2")).to_have_text("1 fault is new")
    page.get_by_label("First run", exact=True).select_option(site.runs("nightly")[2]["key"])
    expect(page.locator(".outcome-summary h2")).to_have_text("1 fault is mended · 1 fault is new")
    expect(page.locator(".changed-cases .id")).to_have_text([f"{ids[n]}/seed=1" for n in (2, 0)])

    visit(page, site, "speed")
    expect(page.locator(".bench-runs option:checked")).to_contain_text("0.4 · ")
    visit(page, site, f"benchmark?id={ids[2]}")
    expect(page.locator("tbody td:nth-child(2)")).to_have_text(["0.4", "0.3", "0.2", "0.1"])


def test_the_overview_gives_both_shares_and_leads_to_what_changed(page, site):
    visit(page, site)
    card = page.get_by_role("region", name="mine")
    shares = ["99.2% of 128 supported cases pass", "98.4% of all 129 cases pass"]
    expect(card.locator(".share")).to_have_text(shares)
    expect(card).to_contain_text("1 regression · ▲ 3 fixes since 2030-01-01 00:00 UTC (2)")
    expect(page.get_by_role("region", name=MARKUP)).to_contain_text("Incomplete run")
    further = page.get_by_role("group", name="Checks and further suites").locator(
        "td:first-child a"
    )
    expect(further).to_have_text(["user/f", "user/plan", "opdb"])
    visit(page, site, "cases?change=regression")
    expect(listed(page)).to_have_text([A])
    expect(page.locator(".cases")).to_contain_text("was pass")


def test_any_two_runs_are_compared_by_cause_in_either_order(page, site):
    visit(page, site, "compare")
    summary = page.locator(".outcome-summary")
    expect(summary).to_contain_text("2 faults are mended · 1 fault is new")
    expect(summary).to_contain_text("129 cases in common · 1 regression · 3 fixes")
    names = [
        "mine 1 · 2030-01-02 00:00 UTC · 129 cases",
        "mine 2 · 2030-01-01 00:00 UTC · 129 cases",
    ]
    expect(
        page.get_by_label("First run", exact=True).locator("optgroup:first-child option")
    ).to_have_text(names)
    page.get_by_role("link", name="Swap").click()
    expect(summary).to_contain_text("1 fault is mended · 2 faults are new")
    known = page.get_by_role("region", name="New faults").locator("li", has_text="uneven-total")
    expect(known.locator(".id")).to_have_text([SUM, MEAN])
    page.get_by_label("Second run", exact=True).select_option(site.runs(MARKUP)[0]["key"])
    expect(summary).to_contain_text("The runs have no case in common")
    page.get_by_label("Second run", exact=True).select_option(
        site.backends()["mine"]["benches"]["headline"]
    )
    expect(summary).to_contain_text("14 benchmarks timed in both")


def test_failures_lead_with_causes_and_their_scripts_and_reports(page, site):
    visit(page, site, "failures?backend=mine")
    causes = page.locator(".causes > li")
    titles = ["A gather loses a row", "user/plan: wrong", "user/f: error", "conv-adds-bias It adds"]
    expect(causes.locator("h3")).to_contain_text(titles)
    assert copied(page, causes.get_by_role("button", name="Copy script")) == SCRIPT
    assert copied(page, causes.get_by_role("button", name="Copy report")) == REPORT
    causes.get_by_text("Bug report").click()
    assert page.locator("pre.report").text_content() == REPORT
    expect(causes.nth(2)).to_contain_text("No script: it is a lambda")
    expect(causes.nth(3).locator(".members")).to_have_text("2 cases")
    modules = ["embed", "block", "block.norm", "block.norm2✕first wrong: its weight", "head"]
    expect(page.get_by_role("list", name="Modules").locator("li")).to_have_text(modules)
    visit(page, site, f"case?backend=mine&id={MODEL}")
    expect(page.locator(".modules [aria-current] > code")).to_have_text("block.norm2")
    expect(page.locator("main")).not_to_contain_text("sbpcheck run")


def test_checks_and_opdb_have_heat_maps(page, site):
    visit(page, site, "maps?op=user/f")
    expect(page.locator("h1")).to_have_text("user/f on mesh 2")
    for name in ("src S0, second operand P", "user/plan on mesh dp:2,tp:2", "conv1d on mesh 2"):
        expect(page.get_by_label(f"{name}: 1 failed")).to_be_visible()


def test_by_keyboard_from_a_sparse_heat_map_to_a_case_and_back(page, site):
    visit(page, site, "maps?op=cast&mesh=2&mode=eager")
    focused, press = page.locator(":focus"), page.keyboard.press
    page.get_by_label("Mode").focus()
    press("Tab")
    expect(focused).to_have_accessible_name("src S0, dst S0: 1 pass")
    press("ArrowDown")
    expect(focused).to_have_accessible_name("src Pmax, dst Pmax: 1 pass")
    for key in ("ArrowUp", "ArrowLeft"):
        press(key)
    expect(focused).to_have_text("✕")
    press("Enter")
    expect(listed(page)).to_have_text([A])
    page.locator(".cases a").first.press("Enter")
    expect(page.locator("h1")).to_have_text(A)
    expect(page.locator("tr:nth-child(3) > td:nth-of-type(2).wrong")).to_have_count(1)
    page.go_back()
    expect(focused).to_have_text(A)
    page.go_back()
    expect(focused).to_have_accessible_name("src S0, dst B: 1 failed")


def test_back_keeps_the_place_in_a_long_list(page, site):
    visit(page, site, "cases?op=relu")
    page.get_by_role("button", name="Show more").click()
    last = listed(page).nth(119)
    last.click()
    expect(page.locator("h1")).to_have_text("relu/2/f32:120:S0")
    page.go_back()
    expect(last).to_be_in_viewport()


def test_search(page, site):
    visit(page, site, "cases?status=error&op=cast")
    page.keyboard.press("/")
    page.keyboard.type("PIPE mesh")
    expect(listed(page)).to_have_text([PROGRAM])
    box = page.get_by_role("searchbox")
    expect(box).to_be_focused()
    searches = {
        "cast/*:4x2:S0/to=S*": [B, C],
        f"{CHAIN}  [eager]": [CHAIN],
        "no such id": [],
        f"wrong  {SUM}  [eager]        and 4 more like it": [SUM],
        f"sbpcheck run '{MEAN}' --backend mine": [MEAN],
        "conv-adds-bias": [OPDB, OPDB.replace("1d", "2d")],
        "gather loses": [A],
        "(": [A, ODD_ID],
    }
    for query, found in searches.items():
        box.fill(query)
        box.press("Enter")
        expect(listed(page)).to_have_text(found)


@pytest.mark.parametrize("written", [CHAIN, CHAIN.replace("+", "%20"), f"{CHAIN} [eager]"])
def test_an_id_in_a_link_as_people_write_it(page, site, written):
    visit(page, site, f"case?id={written}")
    assert page.locator("h1").text_content() == CHAIN
    assert page.locator(".verdict h2").text_content() == "✓pass"


def test_a_link_holds_the_filters_and_the_run(page, site):
    visit(page, site)
    page.get_by_label("Run of mine").select_option(index=1)
    expect(page.locator("main")).to_contain_text("Showing an earlier run of mine: 2")
    visit(page, site, page.get_by_role("link", name="Speed").get_attribute("href")[2:])
    assert page.locator(".warning").count() == 0  # Its numbers are the latest.
    page.get_by_role("link", name="Cases", exact=True).click()
    page.get_by_label("Status", exact=True).select_option("unexpected")
    page.get_by_label("Backend").select_option("mine")
    expect(listed(page)).to_have_text([B, FUNCTION, MODEL])
    page.reload()
    expect(listed(page)).to_have_text([B, FUNCTION, MODEL])
    visit(page, site, "case?id=gone&runs=lost")
    expect(page.locator("main")).to_contain_text("None of the runs shown has this case")
    expect(page.locator(".warning")).to_contain_text("This site has no run lost")


def test_speed_opens_on_curves_and_hides_no_cast(page, site):
    visit(page, site, "speed")
    expect(page.locator("h1")).to_have_text("cast on mesh 2: bus bandwidth")
    expect(page.locator(".legend.lines li")).to_contain_text(["mine", "mine, f32:4x65536"])
    expect(page.locator(".charts .notes")).to_have_text(
        "mine at 1 MiB: 524 MB/s on the bus, raw 1.05 GB/s"
    )
    once = ["cast/2/f16:128x4:S0/to=B", "cast/2/f32:64x4:P/to=B"]
    expect(page.get_by_role("group", name="Measurements").locator(".id")).to_have_text(once)
    expect(page.get_by_role("group", name="Not timed")).to_contain_text("wrong")
    page.locator(".u-over").hover(position={"x": 2, "y": 50})
    expect(page.locator(".tip li")).to_have_text(["1 KiB", "mine512 kB/s", "mine, raw1.02 MB/s"])


def test_traffic_tells_dtypes_and_shapes_apart_and_names_the_worst(page, site):
    visit(page, site, "traffic?mesh=2")
    expect(page.locator("a.cell")).to_have_text(["✕", "6*", "1"])
    expect(page.locator(".map")).to_contain_text(f"at worst 6{TIMES}, from S0 to B (f16:128x4)")
    page.get_by_role("link", name="S0 to B", exact=True).click()
    ratios = [f"{ratio}{TIMES}" for ratio in (1, 1, 1, 2, 6)]
    expect(page.locator(".revealed td:last-child")).to_have_text(ratios)


def test_each_benchmark_has_a_trend_and_the_worst_comes_first(page, site):
    visit(page, site, "trends")
    mover = page.get_by_role("group", name="Worst movers").locator("section")
    expect(mover).to_contain_text([f"{SLOWER}5{TIMES} slower since 2030-01-04"])
    mover.get_by_role("link").click()
    expect(page.locator("tbody td:nth-child(3)")).to_have_text(["5 ms"] * 2 + ["1 ms"] * 3)


def test_charts_outlast_seeds_and_cases_that_did_not_run(page, tmp_path):
    """And 1 wrong of 3,896 is not 100%, and no date stands twice on an axis."""
    for day in range(1, 4):
        names = passing(3896 if day == 3 else 3800, f"future/{{}}/seed={day}")
        odd = {next(iter(names)): "wrong" if day == 3 else "not_run"}
        made_up_run(tmp_path / f"run{day}", names | odd, day, seed=day)
    site = Site(tmp_path / "site")
    site(*tmp_path.glob("run*"))
    visit(page, site, "trends")
    expect(page.locator(".chart canvas")).to_have_count(2)
    plot = page.locator(".u-over").first
    plot.hover(position={"x": plot.bounding_box()["width"] - 2, "y": 50})
    expect(page.locator(".tip b").first).to_have_text("99.9%")
    dates = page.evaluate("[...charts.values()][0].plot.axes[0]._values")
    assert dates == ["2030-01-01", "2030-01-02", "2030-01-03"]


def test_every_view_fits_a_phone_and_keeps_markup_as_text(page, site):
    page.set_viewport_size({"width": 360, "height": 700})
    views = ["overview", "maps", "failures", "compare", "cases", "speed", "trends"]
    views += [f"case?id={quote(ODD_ID)}", f"case?id={A}", "traffic?mesh=2&src=S0&dst=B"]
    measure = """() => {
        const shown = [...document.querySelectorAll("main *")].filter((x) => x.checkVisibility());
        const sizes = shown.filter((x) => x.matches(":not(.sign)") && x.innerText);
        return {
            width: document.documentElement.scrollWidth,
            cut: shown.filter((x) => x.matches(".scroller:has(.list, .heatmap)"))
                .some((x) => x.scrollWidth > x.clientWidth),
            font: Math.min(...sizes.map((x) => parseFloat(getComputedStyle(x).fontSize))) >= 11,
            markup: document.querySelector("main").textContent.includes("onerror=alert(1)"),
            planted: document.querySelectorAll("#planted, main img").length,
        };
    }"""
    for view in views:
        visit(page, site, view)
        right = {"width": 360, "cut": False, "font": True, "markup": True, "planted": 0}
        assert page.evaluate(measure) == right, view


def test_a_link_to_an_odd_id_on_a_static_host(page, site):
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    handler = partial(Quiet, directory=site.out.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            page.goto(f"http://127.0.0.1:{server.server_port}/site/index.html#/failures")
            page.get_by_role("link", name="future/").click()
            shared = copied(page, page.get_by_role("button", name="Copy link"))
            page.get_by_role("link", name="Overview").click()
            open_url(page, shared)
            assert page.locator("h1").text_content() == ODD_ID
            assert page.locator(".lead").text_content() == MARKUP
            assert page.locator(".tabs [aria-current] b").text_content() == MARKUP
        finally:
            server.shutdown()


def test_the_theme_follows_the_system_until_it_is_switched(page, site):
    page.emulate_media(color_scheme="dark")
    visit(page, site)
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    page.get_by_role("button", name="Dark theme").click()
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "light")
