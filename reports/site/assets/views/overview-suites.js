// The overview's table of suites, with the backends side by side.
"use strict";

/** @param {Backend[]} backends */
function suitesCard(backends) {
  const suitesOf = backends.map(({ tracks }) =>
    groupBy(
      tracks.flatMap((track) => shownRun(track).suites),
      ([suite]) => suite,
    ),
  );
  const suites = distinct(suitesOf.flatMap((each) => [...each.keys()])).sort(naturally);
  const cells = (suite, backend, found) => {
    const owner = h("td.owner", backend.label);
    if (!found) return [owner, h("td.first.muted", { colspan: 5 }, "not run")];
    const sums = tally(found.flatMap(([, counts]) => counts));
    const count = (kind) =>
      sums[kind] ? countLink(kind, sums, { backend: backend.label, suite }) : h("span.muted", "0");
    return [
      owner,
      h(
        "td.first.number",
        { "data-title": "of supported" },
        h("b", percent(sums.pass, supportedCount(sums))),
      ),
      h("td.number", { "data-title": "of all" }, percent(sums.pass, sums.all)),
      h("td.bars", bar(sums)),
      ["failed", "unsupported"].map((kind) =>
        h(`td.number.of-${kind}`, { "data-title": kind }, count(kind)),
      ),
    ];
  };
  const row = (suite) =>
    h(
      "tr",
      h("th", { scope: "row" }, link(href("cases", { suite }), suite)),
      backends.map((backend, i) => cells(suite, backend, suitesOf[i].get(suite))),
    );
  const titles = () => [
    h("th.first.number", { scope: "col" }, "pass, of", h("br"), "supported"),
    h("th.number", { scope: "col" }, "of all"),
    h("td.bars"),
    ["failed", "unsupported"].map((kind) => h(`th.number.of-${kind}`, { scope: "col" }, kind)),
  ];
  const head = h(
    "thead",
    h(
      "tr",
      h("th.name", { rowspan: 2, scope: "col" }, "Suite"),
      backends.map(({ label }) => h("th.first.name", { colspan: 5, scope: "colgroup" }, label)),
    ),
    h("tr", backends.map(titles)),
  );
  return h(
    "section.card.flush",
    scroller("Suites", h("table.list.suites", head, h("tbody", suites.map(row)))),
  );
}
