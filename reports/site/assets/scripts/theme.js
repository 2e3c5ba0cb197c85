// Light or dark: as the system has it, until the reader chooses. It runs before the first paint.
"use strict";

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
let chosenTheme = null;
try {
  chosenTheme = localStorage.getItem("sbpcheck-theme");
} catch {
  // Some browsers give a file no storage. A choice then lasts as long as the page.
}

const isDark = () => (chosenTheme ? chosenTheme === "dark" : systemIsDark.matches);

function applyTheme() {
  document.documentElement.dataset.theme = isDark() ? "dark" : "light";
  dispatchEvent(new Event("themechange"));
}

function switchTheme() {
  chosenTheme = isDark() ? "light" : "dark";
  try {
    localStorage.setItem("sbpcheck-theme", chosenTheme);
  } catch {
    // As above.
  }
  applyTheme();
}

systemIsDark.addEventListener("change", applyTheme);
applyTheme();
