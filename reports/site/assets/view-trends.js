// Each backend's history: passes, failures and times from run to run, and the list of runs.
"use strict";

function trendsView() {
  const backends = checkedBackends();
  const share = (sums) => (100 * sums.pass) / sums.all;
  const percentAxis = {
    format: (y) => (y == null ? NONE : `${Number(y.toFixed(1))}%`),
    scale: { range: [0, 100] },
  };
  const cards = [
    trendCard("Share that passes", "", selectionLines(backends, share), percentAxis),
    trendCard(
      "Failures",
      "",
      selectionLines(backends, (sums) => sums.failed),
      linearAxis((y) => (Number.isInteger(y) ? number(y) : "")),
    ),
    ...site.backends.map((backend) =>
      trendCard(
        `Benchmark time of ${backend.label}`,
        "over its latest run's, geometric mean",
        benchLines(backend),
        linearAxis(times),
      ),
    ),
  ].filter(Boolean);
  return [
    heading(
      "Trends",
      "A line joins only whole runs of the same selection of cases, as no others can be compared by their counts.",
    ),
    cards.length
      ? h("div.charts", cards)
      : nothing(
          "A trend takes two whole runs of one selection on one backend. Give ",
          h("code", "sbpcheck report"),
          " their folders.",
        ),
    backends.length > 0 && [h("h2.section", "Runs"), runsTable(backends)],
    benchesTable(),
  ];
}

const linearAxis = (format) => ({
  format,
  scale: { range: (_, __, most) => [0, most * 1.15 || 1] },
});

function selectionLines(backends, valueOf) {
  const whole = (run) =>
    run.complete && run.started != null && run.counts.length && !tally(run.counts).not_run;
  const lines = backends.flatMap(({ label, runs }) =>
    [...groupBy(runs.filter(whole), (run) => run.selection).values()].map((alike) => ({
      label: `${label}, ${selectionName(alike[0])}`,
      points: alike.map((run) => ({ x: run.started, y: valueOf(tally(run.counts)) })),
    })),
  );
  return lines.map((line, style) => ({ ...line, style }));
}

function benchLines({ benches }) {
  const dated = benches.filter((bench) => bench.started != null);
  const points = dated.flatMap((bench) =>
    bench.relative.map(([op, y]) => ({ op, x: bench.started, y })),
  );
  return [...groupBy(points, ({ op }) => op)].map(([label, own], style) => ({
    label,
    style,
    points: own,
  }));
}

function trendCard(title, note, lines, y) {
  if (!lines.some(({ points }) => points.length > 1)) return null;
  const xs = lines.flatMap(({ points }) => points.map((point) => point.x));
  const [first, last] = [Math.min(...xs), Math.max(...xs)];
  const margin = Math.max((last - first) / 20, 60);
  const [from, to] = last - first > 3 * 86400 ? [0, 10] : [5, 16];
  const incrs = [
    60,
    300,
    600,
    1800,
    3600,
    10800,
    21600,
    43200,
    ...[1, 2, 7, 14, 30, 90, 365, 3650].map((days) => days * 86400),
  ];
  const axis = {
    space: 90,
    incrs,
    values: (_, splits) => splits.map((at) => moment(at).slice(from, to)),
  };
  const x = { format: moment, scale: { range: () => [first - margin, last + margin] }, axis };
  return h(
    "section.card",
    h("h3", title, h("span.muted", note)),
    lineChart({ label: `${title}, by run. The tables below have the numbers.`, lines, x, y }),
  );
}

const newestFirst = (backends, name) =>
  backends
    .flatMap((backend) => backend[name].map((run) => ({ backend, run })))
    .sort((a, b) => a.run.started - b.run.started)
    .reverse();

function runsTable(backends) {
  const cells = ({ backend, run }) => {
    const sums = tally(run.counts);
    const started = h("span", { title: run.command }, moment(run.started));
    return [
      run.cases
        ? link(href("overview", { runs: runsParameter(backend, run.key) }), started)
        : started,
      [h("b", backend.label), h("span.muted", ` ${run.version}`)],
      dotted(selectionName(run), !run.complete && h("b", "incomplete")),
      number(sums.all),
      percent(sums.pass, sums.all),
      number(sums.failed),
      number(sums.unsupported),
      run.changes ? number(run.changes.regression) : NONE,
      run.changes ? number(run.changes.fix) : NONE,
      duration(run.seconds || null),
    ];
  };
  const titles = [
    "Started",
    "Backend",
    "Selection",
    ">Cases",
    ">Pass",
    ">Failed",
    ">Unsupported",
    ">Regressions",
    ">Fixes",
    ">Took",
  ];
  return paged(newestFirst(backends, "runs"), 30, (some) =>
    h("div.card.flush.figures", table("Runs", titles, some.map(cells))),
  );
}

function benchesTable() {
  const runs = newestFirst(site.backends, "benches");
  const repeated = runs.filter(({ backend }) => backend.benches.length > 1);
  const ops = distinct(repeated.flatMap(({ run }) => run.relative.map(([op]) => op)));
  const cells = ({ backend, run }) => [
    h(
      "span",
      { title: run.command },
      dotted(moment(run.started), !run.complete && h("b", "incomplete")),
    ),
    [h("b", backend.label), h("span.muted", ` ${run.version}`)],
    `${number(run.timed)} of ${number(run.measurements)}`,
    ...ops.map((op) => times(new Map(run.relative).get(op))),
    duration(run.seconds || null),
  ];
  const titles = ["Started", "Backend", ">Timed", ...ops.map((op) => `>${op}`), ">Took"];
  const draw = (some) =>
    h("div.card.flush.figures", table("Benchmark runs", titles, some.map(cells)));
  const note =
    ops.length > 0 &&
    "Times are over those of the backend's latest run, on the cases that both have.";
  return (
    runs.length > 0 && [
      h("h2.section", "Benchmark runs", h("span.muted", note)),
      paged(runs, 30, draw),
    ]
  );
}
