// Draws the view that the address names, and runs the page's header.
"use strict";

const VIEWS = new Map([
  ["overview", { title: "Overview", draw: overviewView }],
  ["maps", { title: "Heat maps", draw: mapsView }],
  ["failures", { title: "Failures", draw: failuresView }],
  ["cases", { title: "Cases", draw: casesView }],
  ["case", { under: "cases", draw: caseView }],
  ["speed", { title: "Speed", draw: speedView }],
  ["traffic", { title: "Traffic", draw: trafficView }],
  ["trends", { title: "Trends", draw: trendsView }],
]);

const main = document.querySelector("main");
const search = document.getElementById("search");
let drawings = 0;
let lastLink = null;
let typing = null; // the timer of a search that has yet to reach the address

async function content(view, params) {
  try {
    Object.assign(site, await load(document.body.dataset.summary));
    if (VIEWS.has(view)) return await VIEWS.get(view).draw(params);
    return [heading("No such view"), nothing(link(href("overview"), "Go to the overview."))];
  } catch (error) {
    console.error(error);
    return [heading("This view cannot be shown"), nothing(error.message)];
  }
}

async function draw() {
  const { view, params } = address();
  const drawing = ++drawings;
  main.ariaBusy = "true";
  const children = await content(view, params);
  if (drawing !== drawings) return; // The reader has moved on while data loaded.
  const [focused, title] = [document.activeElement, main.querySelector("h1")?.textContent];
  main.replaceChildren();
  fill(main, {}, [olderRunsNotice(), children]);
  dropOldCharts();
  drawHeader(VIEWS.get(view)?.under ?? view);
  document.title = `${main.querySelector("h1").textContent} · sbpcheck`;
  if (!typing) search.value = view === "cases" ? (address().params.q ?? "") : "";
  if (drawing > 1 && focused !== search)
    placeReader(focused, title === main.querySelector("h1").textContent);
  main.querySelector(".revealed")?.scrollIntoView({ block: "nearest" });
  main.ariaBusy = "false";
}

// Drawing replaces every element, so the focus goes to the new form of the one that had it:
// the menu just used, the link just followed, or after Back the link that led away.
function placeReader(focused, samePage) {
  const left = history.state;
  const menus = [...main.querySelectorAll("select")].filter((each) => each.name === focused.name);
  const followed = left?.link ?? (samePage ? lastLink : null);
  const links = [...main.querySelectorAll("a")].filter(
    (each) => each.getAttribute("href") === followed?.href,
  );
  (menus[0] ?? links[followed?.nth] ?? main).focus({ preventScroll: true });
  if (left || !samePage) scrollTo(0, left?.scroll ?? 0);
}

function rememberLink(event) {
  const followed = event.target.closest("a");
  if (!followed) return;
  const to = followed.getAttribute("href");
  const alike = [...main.querySelectorAll("a")].filter((each) => each.getAttribute("href") === to);
  lastLink = { href: to, nth: alike.indexOf(followed) };
  history.replaceState({ link: lastLink, scroll: scrollY }, "");
}

function olderRunsNotice() {
  if (!address().params.runs) return null;
  const older = checkedBackends().filter((backend) => shownRun(backend) !== backend.runs.at(-1));
  const text = older.length
    ? `Showing an earlier run of ${older.map(({ label }) => label).join(", ")}. `
    : "This link names no earlier run whose cases are kept, so these are the latest. ";
  return h("p.warning", text, link(hrefWith({ runs: null }), "Go to the latest runs."));
}

function drawHeader(current) {
  const tabs = [...VIEWS].filter(([, { title }]) => title);
  const tab = ([view, { title }]) =>
    h("a", { href: href(view), "aria-current": view === current && "page" }, title);
  document.querySelector("header nav").replaceChildren(...tabs.map(tab));
}

// Typing makes one entry in the browser's history, not one for each letter.
function searchCases() {
  clearTimeout(typing);
  typing = null;
  const q = search.value;
  if (address().view === "cases") location.replace(hrefWith({ q }));
  else location.hash = href("cases", { q });
}

search.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(searchCases, 150);
});
search.form.addEventListener("submit", (event) => {
  event.preventDefault();
  searchCases();
  main.focus();
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === search || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  search.focus();
  search.select();
});

const themeButton = document.getElementById("theme");
const showTheme = () => (themeButton.ariaPressed = String(isDark()));
themeButton.addEventListener("click", switchTheme);
addEventListener("themechange", showTheme);
document.getElementById("skip").addEventListener("click", () => main.focus());
main.addEventListener("click", rememberLink);
addEventListener("hashchange", draw);
showTheme();
draw();
