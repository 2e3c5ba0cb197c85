// Bandwidth and time against size: a chart for each benchmark, a line for each backend and mode.
"use strict";

// A bandwidth is some bytes over a time, so that of another time follows from the median's.
const perSecond = (field) => (row, seconds) => row[field] && (row[field] * row.median) / seconds;
const METRICS = {
  bus: { title: "bus bandwidth", format: bandwidth, at: perSecond("bus_bandwidth") },
  algorithm: {
    title: "algorithm bandwidth",
    format: bandwidth,
    at: perSecond("algorithm_bandwidth"),
  },
  time: { title: "time", format: duration, at: (_, seconds) => seconds },
};

const noBenchmarks = () =>
  nothing(
    "These runs have no benchmarks. Give ",
    h("code", "sbpcheck report"),
    " the folder of an ",
    h("code", "sbpcheck bench"),
    " too.",
  );
const isTimed = (row) => row.median > 0 && row.size > 0;

async function speedView(params) {
  const lanes = await loadLanes();
  const all = lanes.flatMap(({ rows }) => rows);
  if (!all.length) return [heading("Speed"), noBenchmarks()];
  const ops = distinct(all.map((row) => row.op));
  const op = pick(params.op, ops);
  const ofOp = all.filter((row) => row.op === op);
  const meshes = distinct(ofOp.map((row) => row.mesh)).sort(byMesh);
  const mesh = pick(
    params.mesh,
    meshes,
    largest(meshes, (each) => ofOp.filter((row) => row.mesh === each && row.bus_bandwidth).length),
  );
  const isHere = (row) => row.op === op && row.mesh === mesh;
  // A cast of a single size is there for its traffic, and makes no curve.
  const swept = [...groupBy(ofOp.filter(isHere), (row) => row.series).values()].filter(
    (rows) => distinct(rows.map((row) => row.size)).length > 1,
  );
  const timed = (swept.length ? swept.flat() : ofOp.filter(isHere)).filter(isTimed);
  const has = (name) => (row) => METRICS[name].at(row, row.median) > 0;
  const names = Object.keys(METRICS).filter((name) => name === "time" || timed.some(has(name)));
  const name = pick(params.metric, names);
  const metric = METRICS[name];

  const series = [...groupBy(timed.filter(has(name)), (row) => row.series).values()];
  const linesOf = (rows) =>
    lanes.flatMap((lane) => speedLines(lane, rows[0].series, isHere, metric));
  // The charts share their scales, so that they can be compared by eye.
  const points = series.flatMap(linesOf).flatMap((line) => line.points);
  const x = logAxis(
    bytes,
    points.map((point) => point.x),
    4,
    5,
  );
  const y = logAxis(
    metric.format,
    points.map((point) => point.y),
    10,
    7,
  );
  const card = (rows) =>
    speedCard(
      rows[0],
      lanes,
      isHere,
      lineChart({
        label: `${metric.title} of ${rows[0].series} against size`,
        lines: linesOf(rows),
        x,
        y,
        dashedMeans: "the raw collective of each",
      }),
    );
  const others = distinct(timed.map((row) => row.series)).length - series.length;
  return [
    heading(
      `${op} on mesh ${mesh}: ${metric.title}`,
      "Against the size of the first input. A point is the median on the slowest rank, and its whisker spans the quartiles.",
      menu("Op", "op", ops, op),
      menu("Mesh", "mesh", meshes, mesh),
      menu(
        "Show",
        "metric",
        names.map((each) => [each, METRICS[each].title]),
        name,
      ),
    ),
    series.length
      ? paged(series, 12, (some) => h("div.charts", some.map(card)))
      : nothing("None of these was timed."),
    others > 0 &&
      h(
        "p.muted",
        `Not one collective, and so without a bandwidth: ${plural(others, "benchmark")}. `,
        link(hrefWith({ metric: "time" }), "Show times."),
      ),
    untimedCard(lanes, isHere),
    benchNotes(lanes),
  ];
}

function speedLines({ label, style, rows }, series, isHere, metric) {
  const own = rows.filter((row) => row.series === series && isHere(row) && isTimed(row));
  const point = (row, seconds, quartiles) => ({
    x: row.size,
    y: metric.at(row, seconds),
    spread: quartiles?.map((each) => metric.at(row, each)),
  });
  const lines = [
    { label, style, points: own.map((row) => point(row, row.median, row.quartiles)) },
    {
      label: `${label}, raw`,
      style,
      dashed: true,
      points: own.filter((row) => row.raw_median).map((row) => point(row, row.raw_median)),
    },
  ];
  return lines
    .map((line) => ({ ...line, points: line.points.filter(({ y }) => y > 0) }))
    .filter(({ points }) => points.length);
}

function speedCard({ series, source, target, collective }, lanes, isHere, chart) {
  const found = lanes.flatMap((lane) =>
    lane.rows.filter((row) => row.series === series && isHere(row)).map((row) => ({ lane, row })),
  );
  return h(
    "section.card",
    h(
      "div.spread",
      h("h3", target ? `${source} → ${target}` : idText(series), h("span.muted", collective)),
      target && h("span.muted", idText(series)),
    ),
    chart,
    h("details", h("summary", "Numbers"), measurementTable(found)),
  );
}

function measurementTable(found) {
  const columns = [
    [">Size", (row) => row.size, bytes],
    [">Median", (row) => row.median, duration],
    [">Quartiles", (row) => row.quartiles, (both) => both.map(duration).join(" – ")],
    [">Algorithm", (row) => row.algorithm_bandwidth, bandwidth],
    [">Bus", (row) => row.bus_bandwidth, bandwidth],
    [
      ">Time / raw",
      (row) => (row.raw_median && row.median ? row.median / row.raw_median : null),
      times,
    ],
    [">Least", (row) => row.least_bytes, bytes],
    [">Sent", (row) => row.sent_bytes, bytes],
    [
      ">Sent / least",
      (row) =>
        row.least_bytes && row.sent_bytes != null ? row.sent_bytes / row.least_bytes : null,
      times,
    ],
    ["Status", (row) => (row.status === "pass" ? null : row.status), badge],
  ].filter(([, valueOf]) => found.some(({ row }) => valueOf(row) != null));
  const cells = ({ lane, row }) => [
    lane.label,
    ...columns.map(([, valueOf, format]) => (valueOf(row) == null ? NONE : format(valueOf(row)))),
  ];
  return h(
    "div.figures",
    table("Measurements", ["Backend", ...columns.map(([title]) => title)], found.map(cells)),
  );
}

function untimedCard(lanes, isHere) {
  const rowsOf = (lane) => {
    const untimed = lane.rows.filter((row) => isHere(row) && row.status !== "pass");
    return [...groupBy(untimed, (row) => `${row.status} ${row.reason}`).values()].map((alike) => ({
      lane,
      alike,
    }));
  };
  const failed = ({ alike }) => kindOf(alike[0].status) === "failed";
  const rows = lanes.flatMap(rowsOf).sort((a, b) => failed(b) - failed(a));
  const cells = ({ lane, alike: [row, ...rest] }) => [
    [
      idText(row.id),
      rest.length > 0 && h("span.muted", ` and ${number(rest.length)} more`),
      h("p.message.clamped.small.muted", row.reason),
    ],
    lane.label,
    badge(row.status),
  ];
  const draw = (some) =>
    h("div.card.flush.cases", table("Not timed", ["Case", "Backend", "Status"], some.map(cells)));
  return (
    rows.length > 0 && [
      h("h2.section", "Not timed", h("span.muted", "Only a right result gets a time.")),
      paged(rows, 10, draw),
    ]
  );
}

function benchNotes(lanes) {
  const note = ({ label, bench: { version, device, hardware, started, complete } }) => {
    const gpus = [...groupBy(hardware.gpus, (gpu) => gpu.model)].map(
      ([model, all]) => `${all.length} × ${model}`,
    );
    const facts = dotted(
      version,
      device,
      plural(hardware.hosts, "host"),
      ...gpus,
      hardware.shared_gpus && "ranks shared GPUs",
      moment(started),
      !complete && "incomplete run",
    );
    return h("li", h("b", label), ": ", facts);
  };
  return h("ul.notes", lanes.map(note));
}
