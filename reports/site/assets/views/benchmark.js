// One benchmark: its time in every run that timed it.
"use strict";

/** @param {Params} params */
async function benchmarkView({ id = "", backend, mode }) {
  const all = (await loadTimelines()).filter((each) => each.id === id && each.points.length);
  if (!all.length) return [heading(idText(id)), nothing("No run has timed this benchmark.")];
  const timeline = largest(
    all,
    (each) => 2 * Number(each.label === backend) + Number(each.mode === mode),
  );
  const moved = movementOf(timeline);
  const tab = (each) =>
    h(
      "a",
      { href: timelineHref(each), "aria-current": each === timeline && "true" },
      h("b", each.owner),
    );
  const [op, mesh] = id.split("/");
  const rows = timeline.points.map(({ bench, median }, i) => [
    link(hrefAt(bench, "speed", { op, mesh }), moment(bench.started)),
    dotted(bench.version, partialNote(bench)),
    duration(median),
    i ? speedChange(median / timeline.points[i - 1].median) : NONE,
  ]);
  const titles = ["Run", "Version", ">Median", ">Change"];
  const chart = timelineChart([timeline]);
  return [
    heading(
      idText(id),
      moved
        ? [speedChange(moved.ratio), moved.ratio !== 1 && ` since ${moment(moved.since.started)}`]
        : "A trend needs two whole runs.",
    ),
    h("nav.tabs", { "aria-label": "Backends and modes" }, all.map(tab)),
    chart && h("section.card", h("h3", "Median time of one call"), chart),
    paged("times", rows.reverse(), 30, (some) =>
      h("div.card.flush.figures", table("Times", titles, some)),
    ),
  ];
}
