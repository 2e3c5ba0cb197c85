// The benchmarks among the trends: charts of those that moved most, and a row for each.
"use strict";

const MOVERS_DRAWN = 3;

/** @param {Timeline[]} timelines */
function benchmarkTrends(timelines, params) {
  const timed = timelines.filter(({ points }) => points.length);
  const opOf = ({ id }) => id.split("/")[0];
  const rows = timed
    .filter(
      (each) =>
        (!params.backend || each.label === params.backend) &&
        (!params.op || opOf(each) === params.op),
    )
    .map((timeline) => ({ timeline, moved: movementOf(timeline) }));
  const slowdown = ({ moved }) => moved?.ratio ?? 1;
  rows.sort((a, b) => (params.order === "faster" ? -1 : 1) * (slowdown(b) - slowdown(a)));
  const isNotable = (row) =>
    (params.order === "faster" ? 1 / slowdown(row) : slowdown(row)) >= NOTABLE_RATIO;
  const movers = rows.filter(isNotable).slice(0, MOVERS_DRAWN);
  const draw = (some) => {
    const titles = ["Benchmark", "Backend", "Trend", ">Before", ">Now", ">Change", "Since"];
    return h("div.card.flush.figures", table("Benchmarks", titles, some.map(timelineCells)));
  };
  return (
    timed.length > 0 && [
      h(
        "div.heading",
        sectionTitle(
          "Benchmarks",
          `The largest step of each in the last ${RECENT_RUNS} whole runs.`,
        ),
        h(
          "div.controls",
          filterMenu(
            "Backend",
            "backend",
            timed.map((each) => each.label),
            params,
          ),
          filterMenu("Op", "op", timed.map(opOf), params),
          menu(
            "First",
            "order",
            [
              ["", "slower"],
              ["faster", "faster"],
            ],
            params.order,
          ),
        ),
      ),
      movers.length > 0 &&
        h(
          "div.charts.narrow",
          { role: "group", "aria-label": "Worst movers" },
          movers.map(moverCard),
        ),
      paged("benchmarks", rows, 10, draw),
    ]
  );
}

function moverCard({ timeline, moved }) {
  return h(
    "section.card",
    h("h3", link(timelineHref(timeline), idText(timeline.id))),
    h("p.small", speedChange(moved.ratio), ` since ${moment(moved.since.started)}`),
    timelineChart([timeline]),
  );
}

function timelineCells({ timeline, moved }) {
  return [
    link(timelineHref(timeline), idText(timeline.id)),
    timeline.owner,
    sparkline(timeline),
    duration(moved?.before),
    duration(moved?.after ?? timeline.points.at(-1).median),
    moved ? speedChange(moved.ratio) : NONE,
    moved && moved.ratio !== 1 ? dotted(moment(moved.since.started), moved.since.version) : NONE,
  ];
}
