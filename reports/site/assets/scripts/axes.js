// The axes of charts: logarithmic, linear, and of dates.
"use strict";

const DAY = 86400;
const DATE_STEPS = [1, 5, 15, 60, 300, 900, 3600, 10800, 21600, 43200].concat(
  [1, 2, 3, 4, 7, 14, 30, 60, 90, 120, 180, 365, 3650].map((days) => days * DAY),
);

// A logarithmic axis from one power of `base` to another, with at most `most` labels.
function logAxis(format, values, base, most) {
  const powers = values.map((value) => Math.log2(value) / Math.log2(base));
  const low = Math.floor(Math.min(...powers));
  const high = Math.max(Math.ceil(Math.max(...powers)), low + 1);
  const step = Math.ceil((high - low + 1) / most);
  const splits = [];
  for (let power = low; power <= high; power += step) splits.push(base ** power);
  return {
    format,
    scale: { distr: 3, range: () => [base ** low, base ** high] },
    axis: { splits: () => splits },
  };
}

const linearAxis = (format) => ({
  format,
  scale: { range: (_plot, _least, most) => [0, most * 1.15 || 1] },
  axis: { values: (_, splits) => splits.map((value) => (value ? format(value) : "0")) },
});

/** Its labels have as many digits as tell them apart. */
function dateAxis(starts) {
  const [first, last] = [Math.min(...starts), Math.max(...starts)];
  const margin = Math.max((last - first) / 20, 1);
  const values = (_plot, splits, _axis, _space, step) => {
    const [from, to] = step >= DAY ? [0, 10] : step >= 60 ? [5, 16] : [11, 19];
    const label = (at) => new Date(at * 1000).toISOString().slice(from, to).replace("T", " ");
    return splits.map(label);
  };
  // Nightly runs get dates, however wide the chart is.
  const incrs = DATE_STEPS.filter((step) => step >= DAY || last - first < 2 * DAY);
  return {
    format: moment,
    scale: { range: () => [first - margin, last + margin] },
    axis: { space: 80, incrs, values },
  };
}

/** Lines whose points have a run's start as x. Nothing if no line has two such points. */
function historyChart(label, lines, y) {
  const dated = lines.map((line) => ({
    ...line,
    points: line.points.filter(({ x }) => x != null),
  }));
  if (!dated.some(({ points }) => points.length > 1)) return null;
  const x = dateAxis(dated.flatMap(({ points }) => points.map((point) => point.x)));
  return lineChart({ label, lines: dated, x, y });
}
