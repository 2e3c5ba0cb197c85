// A table of cells that are links. It is one stop for Tab, and the arrow keys move within it.
"use strict";

// `cellAt(row, column)` gives a cell's `look`, `text`, `label` and `to`, or nothing if it is empty.
function heatmap({ label, rows, columns, cellAt, rowTitle, columnTitle, wide = false }) {
  const readout = h("p.readout", { "aria-hidden": "true" });
  const cell = (row, column) => {
    const found = cellAt(row, column);
    if (!found) return h("td", h("span.cell.absent"));
    const attributes = {
      href: found.to,
      tabindex: -1,
      "aria-label": found.label,
      "aria-current": found.current && "true",
    };
    return h("td", h(`a.cell.${found.look}`, attributes, found.text));
  };
  // A line for each mesh axis keeps the columns narrow.
  const top = (name) =>
    h(
      "th",
      { scope: "col", "aria-label": name },
      name.split(",").map((entry) => h("span", entry)),
    );
  const tell = (event) => readout.replaceChildren(event.target.closest("a")?.ariaLabel ?? "");
  const onfocusin = (event) => {
    for (const stop of grid.querySelectorAll("[tabindex='0']")) stop.setAttribute("tabindex", "-1");
    event.target.tabIndex = 0;
    tell(event);
  };
  const grid = h(
    wide ? "table.heatmap.wide" : "table.heatmap",
    {
      "aria-label": label,
      style: { maxWidth: `${130 + 48 * columns.length}px` },
      onkeydown: moveInGrid,
      onfocusin,
      onmouseover: tell,
    },
    h("thead", h("tr", h("td"), columns.map(top))),
    h(
      "tbody",
      rows.map((row) =>
        h(
          "tr",
          h("th", { scope: "row" }, row),
          columns.map((column) => cell(row, column)),
        ),
      ),
    ),
  );
  grid.querySelector("a")?.setAttribute("tabindex", "0");
  return [
    h("p.axes", `↓ ${rowTitle}`, h("span", `→ ${columnTitle}`)),
    scroller(label, grid),
    readout,
  ];
}

/** Left and right stay in the row. Up and down go to the nearest cell of the next row that has one. */
function moveInGrid(event) {
  const steps = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
  if (!(event.key in steps) || event.altKey || event.metaKey) return;
  event.preventDefault();
  const [down, right] = steps[event.key];
  const rows = [...event.currentTarget.rows]
    .map((row) => [...row.querySelectorAll("a")])
    .filter((cells) => cells.length);
  const row = rows.findIndex((cells) => cells.includes(event.target));
  const nearness = (cell) =>
    -Math.abs(cell.parentNode.cellIndex - event.target.parentNode.cellIndex);
  const next = down
    ? largest(rows[row + down] ?? [], nearness)
    : rows[row][rows[row].indexOf(event.target) + right];
  next?.focus();
}

function legend(entries) {
  const entry = ([look, text, meaning]) =>
    h("li", h(`span.cell.${look}`, { "aria-hidden": "true" }, text), meaning);
  return h("ul.legend", { "aria-label": "Legend" }, entries.map(entry));
}

function mapCard(title, note, ...content) {
  return h("section.card.map", h("h3", title, h("span.muted", note)), content);
}
