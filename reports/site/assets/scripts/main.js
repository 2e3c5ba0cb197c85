// Draws the view that the address names.
"use strict";

/**
 * `shows` has the kinds of run that a link to the view pins.
 * @type {Map<string, { title?: string, under?: string, shows?: string[], draw: (params: Params) => any }>}
 */
const VIEWS = new Map([
  ["overview", { title: "Overview", draw: overviewView }],
  ["failures", { title: "Failures", shows: ["run"], draw: failuresView }],
  ["compare", { title: "Compare", draw: compareView }],
  ["maps", { title: "Heat maps", shows: ["run"], draw: mapsView }],
  ["cases", { title: "Cases", shows: ["run"], draw: casesView }],
  ["case", { under: "cases", shows: ["run"], draw: caseView }],
  ["speed", { title: "Speed", shows: ["bench"], draw: speedView }],
  ["traffic", { title: "Traffic", shows: ["bench"], draw: trafficView }],
  ["trends", { title: "Trends", draw: trendsView }],
  ["benchmark", { under: "trends", draw: benchmarkView }],
]);

let drawings = 0;

async function content({ view, params }) {
  try {
    await loadSite();
    chooseRuns();
    if (!VIEWS.has(view))
      return [heading("No such view"), nothing(link(href("overview"), "Go to the overview."))];
    const { shows, draw } = VIEWS.get(view);
    const notices = runNotices(view === "overview" ? ["run", "bench"] : (shows ?? []));
    const children = [notices, await draw(params)];
    await Promise.all(pendingParts);
    return children;
  } catch (error) {
    console.error(error);
    return [heading("This view cannot be shown"), nothing(error.message)];
  }
}

async function drawView() {
  const main = document.querySelector("main");
  const drawing = ++drawings;
  main.ariaBusy = "true";
  const children = await content(address());
  if (drawing !== drawings) return; // The reader has moved on while data loaded.
  const titleOf = () => main.querySelector("h1")?.textContent;
  const [focused, title] = [document.activeElement, titleOf()];
  main.replaceChildren();
  fill(main, {}, [children]);
  dropOldCharts();
  pinAddress(main);
  drawHeader();
  document.title = `${titleOf()} · sbpcheck`;
  if (drawing === 1) scrollTo(0, remembered("scroll") ?? 0);
  else if (focused !== searchBox) placeReader(focused, title === titleOf());
  if (remembered("scroll") == null)
    main.querySelector(".revealed")?.scrollIntoView({ block: "nearest" });
  main.ariaBusy = "false";
}

/** Write into the address what the view has chosen for itself, so that a copy of it shows the same. */
function pinAddress(main) {
  if (!namedKeys().every((key) => site.entries.has(key)) || !site.entries.size) return;
  const chosen = JSON.parse(main.querySelector("[data-chosen]")?.dataset.chosen ?? "{}");
  if (VIEWS.get(address().view)?.shows || Object.keys(chosen).length)
    history.replaceState(history.state, "", hrefWith(chosen));
}

addEventListener("hashchange", drawView);
drawView();
