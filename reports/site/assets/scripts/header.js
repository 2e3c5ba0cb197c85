// The page's header: its tabs, the search box and the button for the theme.
"use strict";

const searchBox = /** @type {HTMLInputElement} */ (document.getElementById("search"));
let typing = null; // the timer of a search that has yet to reach the address

function drawHeader() {
  const { view, params } = address();
  const current = VIEWS.get(view)?.under ?? view;
  const tab = ([name, view]) =>
    h("a", { href: href(name), "aria-current": name === current && "page" }, view.title);
  const tabs = [...VIEWS].filter(([, { title }]) => title);
  document.querySelector("header nav").replaceChildren(...tabs.map(tab));
  if (!typing) searchBox.value = view === "cases" ? (params.q ?? "") : "";
}

/** A search is of all cases, whatever was filtered. It makes one entry in the browser's history. */
function search() {
  clearTimeout(typing);
  typing = null;
  const { view, params } = address();
  const target = href("cases", { q: searchBox.value });
  if (view === "cases" && params.q) location.replace(target);
  else go(target);
}

searchBox.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(search, 150);
});
searchBox.form.addEventListener("submit", (event) => {
  event.preventDefault();
  search();
  document.querySelector("main").focus();
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === searchBox || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  searchBox.focus();
  searchBox.select();
});

const themeButton = document.getElementById("theme");
const showTheme = () => themeButton.setAttribute("aria-pressed", String(isDark()));
themeButton.addEventListener("click", switchTheme);
addEventListener("themechange", showTheme);
showTheme();
document
  .getElementById("skip")
  .addEventListener("click", () => document.querySelector("main").focus());
