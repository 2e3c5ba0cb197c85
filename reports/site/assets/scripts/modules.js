// A model's modules in order, with the first wrong one marked.
"use strict";

/** @param {Evidence} evidence */
function moduleList({ modules = [], where = "" }) {
  if (!modules.length) return null;
  const holds = (name) => name === "" || where === name || where.startsWith(`${name}.`);
  const wrong = where ? largest(modules.filter(holds), (name) => name.length) : undefined;
  const item = (name) => {
    const inside = name === wrong && where.slice(name.length).replace(/^\./, "");
    return h(
      "li",
      {
        "aria-current": name === wrong && "true",
        style: { paddingLeft: `${8 + 12 * (name ? name.split(".").length : 0)}px` },
      },
      name ? h("code", name) : "the whole model",
      name === wrong &&
        h("b", sign("failed"), "first wrong", inside && [": its ", h("code", inside)]),
    );
  };
  const list = h("ol.modules", { "aria-label": "Modules", tabindex: 0 }, modules.map(item));
  revealWhenDrawn(list);
  const unmarked = where
    ? ["The first wrong place is ", h("code", where), "."]
    : "No single module could be named.";
  return h(
    "div.snippet",
    h("h4", "Modules, in the model's order"),
    list,
    wrong === undefined && h("p.small.muted", unmarked),
  );
}

/** A long list scrolls in its box, and starts at the marked module. */
function revealWhenDrawn(list) {
  const observer = new ResizeObserver(() => {
    if (!list.clientHeight) return;
    list.scrollTop = (list.querySelector("[aria-current]")?.offsetTop ?? 0) - list.clientHeight / 2;
    observer.disconnect();
  });
  observer.observe(list);
}
