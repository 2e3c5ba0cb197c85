// History: passes and failures from run to run, the benchmarks that moved, and the lists of runs.
"use strict";

const percentAxis = {
  format: (y) => percent(y, 100),
  scale: { range: [0, 100] },
  axis: { values: (_, splits) => splits.map((y) => `${y}%`) },
};
const countAxis = linearAxis((y) => (Number.isInteger(y) ? number(y) : ""));

/** @param {Params} params */
async function trendsView(params) {
  const all = checkedBackends().flatMap((backend) => backend.tracks);
  const chosen = all.filter((track) => track === runByKey(params.of)?.track);
  const suites = all.filter((track) => !shownRun(track).examples);
  const tracks = [chosen, suites, all].find((some) => some.length) ?? [];
  const choices = all.map((track) => [
    track.headline,
    `${track.runs[0].label}: ${trackName(track)}`,
  ]);
  return [
    heading(
      "Trends",
      "A line joins whole runs. The tables below have every run.",
      all.length > 1 &&
        menu(
          "Charts of",
          "of",
          [["", suites.length ? "all suites" : "all checks"], ...choices],
          chosen[0]?.headline,
        ),
    ),
    tracks.length > 0 && countCharts(tracks),
    benchmarkTrends(await loadTimelines(), params),
    runsTable(all.flatMap((track) => track.runs)),
    benchesTable(benchTracks().flatMap((track) => track.runs)),
  ];
}

/** @param {Track<Run>[]} tracks */
function countCharts(tracks) {
  const series = tracks.flatMap(comparableRuns);
  const card = (title, figure, axis) => {
    const lines = series.map((runs, style) => ({
      label: `${runs[0].label}, ${selectionName(runs.at(-1))}`,
      style,
      points: runs
        .map((run) => ({ x: run.started, y: figure(tally(run.counts)) }))
        .filter(({ y }) => !Number.isNaN(y)),
    }));
    const chart = historyChart(`${title}, by run`, lines, axis);
    return chart && h("section.card", h("h3", title), chart);
  };
  const refuses = series.flat().some((run) => tally(run.counts).unsupported);
  const cards = [
    refuses &&
      card(
        "Share of supported cases that pass",
        (sums) => (100 * sums.pass) / supportedCount(sums),
        percentAxis,
      ),
    card("Share of all cases that pass", (sums) => (100 * sums.pass) / sums.all, percentAxis),
    card("Failures", (sums) => sums.failed, countAxis),
  ].filter(Boolean);
  return cards.length
    ? h("div.charts.narrow", cards)
    : nothing(
        "A trend needs two whole, dated runs of about the same cases. Each report adds its runs to those that the site has.",
      );
}

/**
 * A track's whole runs, in series whose counts can be compared: of one level, or of about one size.
 * @param {Track<Run>} track
 */
function comparableRuns(track) {
  const whole = track.runs.filter((run) => !run.partial);
  const isLike = (a, b) =>
    a.level && b.level ? a.level === b.level : Math.abs(Math.log2(a.size / b.size)) < 1;
  const series = [...groupBy(whole, (run) => whole.find((first) => isLike(first, run))).values()];
  return series.filter((runs) => runs.length > 1 || runs.includes(runByKey(track.headline)));
}

/**
 * @param {Entry[]} runs
 * @param {(run: any) => any[]} cellsOf
 */
function historyTable(title, runs, view, titles, cellsOf) {
  /** @param {Entry} run */
  const cells = (run) => [
    h("a", { href: hrefAt(run, view), title: run.command }, moment(run.started)),
    [h("b", run.label), h("span.muted", ` ${run.version}`)],
    ...cellsOf(run),
    duration(run.seconds || null),
    h("code", run.key),
  ];
  const newestFirst = [...runs].sort((a, b) => a.started - b.started).reverse();
  const all = ["Started", "Backend", ...titles, ">Took", "Key"];
  const draw = (some) => h("div.card.flush.figures", table(title, all, some.map(cells)));
  return (
    runs.length > 0 && [
      sectionTitle(title, number(runs.length)),
      paged(title, newestFirst, 15, draw),
    ]
  );
}

const partialNote = (run) => run.partial && h("b.not_run", run.partial);

/** @param {Run[]} runs */
function runsTable(runs) {
  const titles = ["Selection", ">Pass", ">Failed", ">Unsupported", "Changes"];
  return historyTable("Runs", runs, "overview", titles, (run) => {
    const sums = tally(run.counts);
    return [
      dotted(
        !run.partial.startsWith("only") && selectionName(run),
        run.seed > 0 && `seed ${run.seed}`,
        partialNote(run),
      ),
      number(sums.pass),
      number(sums.failed),
      number(sums.unsupported),
      run.changes ? changeLinks(run) : NONE,
    ];
  });
}

/** @param {Entry[]} benches */
function benchesTable(benches) {
  return historyTable("Benchmark runs", benches, "speed", ["Timed"], (bench) => [
    dotted(
      `${number(bench.ran)} of ${number(bench.size)}`,
      partialNote(bench),
      !bench.table && "no times kept",
    ),
  ]);
}
