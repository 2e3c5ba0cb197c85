// The measurements of the shown benchmark runs, and their table.
"use strict";

/** @returns {Promise<Lane[]>} */
async function loadLanes() {
  /** @param {Entry} bench */
  const lanesOf = async (bench) => {
    const modes = groupBy(await loadMeasurements(bench), (row) => row.mode);
    const name = (mode) => (modes.size > 1 ? `${bench.label} ${mode}` : bench.label);
    return [...modes].map(([mode, rows]) => ({ label: name(mode), bench, rows }));
  };
  const lanes = await Promise.all(benchTracks().map(shownRun).map(lanesOf));
  return lanes.flat().map((lane, style) => ({ ...lane, style }));
}

/** @type {(bench: Entry) => Promise<Measurement[]>} */
const loadMeasurements = async (bench) => (bench.table ? loadPiece(bench.table) : []);
const benchTracks = () => site.backends.flatMap((backend) => backend.benches ?? []);

/**
 * @param {Lane[]} lanes
 * @param {(row: Measurement) => boolean} test
 */
const measured = (lanes, test) =>
  lanes.flatMap((lane) => lane.rows.filter(test).map((row) => ({ lane, row })));

/** The dtype and shape of a benchmark's first input. */
const tensorOf = (row) => /\/(\w+:\w+):/.exec(row.id)?.[1] ?? row.id;
/** A bandwidth is some bytes over a time, so that of another time follows from the median's. */
const bandwidthAt = (row, field, seconds) =>
  row[field] && seconds ? (row[field] * row.median) / seconds : null;
const ratio = (part, whole) => (part != null && whole ? part / whole : null);

/** @type {[string, (row: Measurement) => any, (value: any) => any][]} */
const MEASUREMENT_COLUMNS = [
  [">Size", (row) => row.size, bytes],
  [">Median", (row) => row.median, duration],
  [">Quartiles", (row) => row.quartiles, (both) => both.map(duration).join(" – ")],
  [">Algorithm", (row) => row.algorithm_bandwidth, bandwidth],
  [">Bus", (row) => row.bus_bandwidth, bandwidth],
  [">Raw time", (row) => row.raw_median, duration],
  [">Raw bus", (row) => bandwidthAt(row, "bus_bandwidth", row.raw_median), bandwidth],
  [">Time / raw", (row) => ratio(row.median, row.raw_median), times],
  [">Least", (row) => row.least_bytes, bytes],
  [">Sent", (row) => row.sent_bytes, bytes],
  [">Sent / least", (row) => ratio(row.sent_bytes, row.least_bytes), times],
  ["Status", (row) => (row.status === "pass" ? null : row.status), badge],
];

/**
 * Each benchmark's name leads to its trend.
 * @param {{ lane: Lane, row: Measurement }[]} found
 */
function measurementTable(found, nameOf = (row) => idText(row.id)) {
  const columns = MEASUREMENT_COLUMNS.filter(([, figure]) =>
    found.some(({ row }) => figure(row) != null),
  );
  const cells = ({ lane, row }) => [
    link(timelineHref({ ...row, label: lane.bench.label }), nameOf(row)),
    lane.label,
    ...columns.map(([, figure, format]) => (figure(row) == null ? NONE : format(figure(row)))),
  ];
  const titles = ["Benchmark", "Backend", ...columns.map(([title]) => title)];
  return h("div.figures.dense", table("Measurements", titles, found.map(cells)));
}

/** Which run each backend's figures are from, with a menu to choose another. */
function benchRunMenus() {
  /** @param {Track} track */
  const item = (track) => {
    const { label, device, notes } = shownRun(track);
    return h(
      "li",
      h("b", label),
      runMenu(track, `Benchmark run of ${label}`),
      h("span.small.muted", dotted(device, ...notes)),
      laterRuns(track),
    );
  };
  return h("ul.bench-runs", benchTracks().map(item));
}

const noBenchmarks = () =>
  nothing(
    "These runs have no benchmarks. Give ",
    h("code", "sbpcheck report"),
    " the folder of an ",
    h("code", "sbpcheck bench"),
    " too.",
  );
