// Each benchmark's times from run to run, and how far they have moved.
"use strict";

const RECENT_RUNS = 30;
const NOTABLE_RATIO = 1.25;

/** @returns {Promise<Timeline[]>} */
async function loadTimelines() {
  /** @param {Backend} backend */
  const timelinesOf = async ({ label, times }) => {
    const pages = await Promise.all(times.map((name) => loadPiece(name, "data")));
    const rows = pages.flatMap(({ runs, times }) =>
      times.map(([id, mode, medians]) => {
        const points = medians.map((median, i) => ({ bench: site.entries.get(runs[i]), median }));
        return { id, mode, points: points.filter((point) => point.median) };
      }),
    );
    const hasModes = distinct(rows.map((row) => row.mode)).length > 1;
    return [...groupBy(rows, ({ id, mode }) => `${id} ${mode}`).values()].map((parts) => {
      const { id, mode } = parts[0];
      const points = parts.flatMap((part) => part.points);
      return { label, owner: hasModes ? `${label} ${mode}` : label, id, mode, points };
    });
  };
  return (await Promise.all(site.backends.map(timelinesOf))).flat();
}

const timelineHref = ({ id, mode, label }) => href("benchmark", { id, backend: label, mode });

/**
 * The one step that best explains a benchmark's recent times in whole runs: the medians `before`
 * and `after` it, their `ratio`, and the run `since` which it holds. So a slowdown still shows some
 * nights after it began, and one slow night that has passed hardly does.
 * @param {Timeline} timeline
 */
function movementOf({ points }) {
  const runs = points[0]?.bench.track.runs.filter((bench) => !bench.partial).slice(-RECENT_RUNS);
  const recent = points.filter(({ bench }) => runs.includes(bench));
  if (recent.length < 2) return null;
  const medians = recent.map((point) => point.median);
  const logs = medians.map(Math.log);
  const mean = (values) => sum(values) / values.length;
  const weight = (at) =>
    Math.abs(mean(logs.slice(at)) - mean(logs.slice(0, at))) * Math.sqrt(at * (logs.length - at));
  const at = largest([...logs.keys()].slice(1), weight);
  const [before, after] = [median(medians.slice(0, at)), median(medians.slice(at))];
  // It has moved only as far as the last run bears out.
  const ratio = median([1, after / before, medians.at(-1) / before]);
  return { before, after: before * ratio, ratio, since: recent[at].bench };
}

function speedChange(ratio) {
  if (rounded(Math.max(ratio, 1 / ratio)) === "1") return h("span.muted", "the same");
  const look = (name) =>
    Math.abs(Math.log(ratio)) >= Math.log(NOTABLE_RATIO) ? `b.${name}` : "span";
  return ratio > 1
    ? h(look("failed"), `${times(ratio)} slower`)
    : h(look("pass"), `${times(1 / ratio)} faster`);
}

/** @param {Timeline[]} timelines */
function timelineChart(timelines) {
  const lines = timelines.map(({ owner, points }, style) => ({
    label: owner,
    style,
    points: points.map(({ bench, median }) => ({ x: bench.started, y: median })),
  }));
  return historyChart(`Time of ${timelines[0].id}, by run`, lines, linearAxis(duration));
}

/** @param {Timeline} timeline */
function sparkline({ points }) {
  const medians = points.slice(-RECENT_RUNS).map((point) => point.median);
  const top = Math.max(...medians);
  const corners = medians.map(
    (each, i) => `${(100 * i) / Math.max(medians.length - 1, 1)},${21 - (20 * each) / top}`,
  );
  return svg(
    "svg",
    { class: "sparkline", viewBox: "0 0 100 22", "aria-hidden": "true" },
    svg("polyline", { points: corners.join(" ") }),
  );
}
