// Bandwidth and time against size: a chart for each benchmark, a line for each backend and mode.
"use strict";

const METRICS = {
  bus: {
    title: "bus bandwidth",
    format: bandwidth,
    at: (row, seconds) => bandwidthAt(row, "bus_bandwidth", seconds),
  },
  algorithm: {
    title: "algorithm bandwidth",
    format: bandwidth,
    at: (row, seconds) => bandwidthAt(row, "algorithm_bandwidth", seconds),
  },
  time: { title: "time", format: duration, at: (_, seconds) => seconds },
};

/** @param {Measurement} row */
const isTimed = (row) => row.median > 0;

/**
 * The rows of those benchmarks that were timed at several sizes, and so make a curve.
 * @param {Measurement[]} rows
 */
function sweptRows(rows) {
  const series = [
    ...groupBy(
      rows.filter((row) => isTimed(row) && row.size > 0),
      (row) => row.series,
    ).values(),
  ];
  return series.filter((own) => distinct(own.map((row) => row.size)).length > 1).flat();
}

/** @param {Params} params */
async function speedView(params) {
  const lanes = await loadLanes();
  const all = lanes.flatMap(({ rows }) => rows);
  if (!all.length) return [heading("Speed"), noBenchmarks(), benchRunMenus()];
  const ops = distinct(all.map((row) => row.op));
  const op = pick(params.op, ops, (all.find(isTimed) ?? all[0]).op);
  const onMesh = groupBy(
    all.filter((row) => row.op === op),
    (row) => row.mesh,
  );
  const meshes = [...onMesh.keys()].sort(byMesh);
  // It opens where there is most to draw: curves of bandwidth, any curves, any times.
  const worth = (rows) =>
    [
      sweptRows(rows).filter((row) => row.bus_bandwidth),
      sweptRows(rows),
      rows.filter(isTimed),
    ].reduce((total, some) => total * 1e5 + some.length, 0);
  const mesh = pick(
    params.mesh,
    meshes,
    largest(meshes, (each) => worth(onMesh.get(each))),
  );
  const isHere = (row) => row.op === op && row.mesh === mesh;
  const swept = sweptRows(onMesh.get(mesh));
  // With one size of each there are no curves, but a few points can still be compared by eye.
  const drawn = swept.length
    ? swept
    : onMesh.get(mesh).filter((row) => isTimed(row) && row.size > 0);
  const has = (name) => (row) => METRICS[name].at(row, row.median) > 0;
  const names = Object.keys(METRICS).filter((name) => name === "time" || drawn.some(has(name)));
  const name = pick(params.metric, names);
  const series = distinct(drawn.filter(has(name)).map((row) => row.series));
  const undrawn = measured(
    lanes,
    (row) => isHere(row) && isTimed(row) && !series.includes(row.series),
  );
  return [
    heading(
      `${op} on mesh ${mesh}: ${METRICS[name].title}`,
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
    benchRunMenus(),
    series.length > 0 &&
      speedCharts(
        series.map((each) => measured(lanes, (row) => isHere(row) && row.series === each)),
        METRICS[name],
      ),
    !series.length && !undrawn.length && nothing("None of these was timed."),
    undrawn.length > 0 && [
      sectionTitle(
        "Without a chart",
        name === "time" ? "Timed at one size." : "Timed at one size, or not one collective.",
      ),
      paged("undrawn", undrawn, 20, (some) => h("div.card.flush", measurementTable(some))),
    ],
    untimedCard(measured(lanes, (row) => isHere(row) && !isTimed(row))),
  ];
}

/**
 * The charts share their scales, so that they can be compared by eye.
 * @param {{ lane: Lane, row: Measurement }[][]} series
 */
function speedCharts(series, metric) {
  const lines = new Map(series.map((found) => [found, speedLines(found, metric)]));
  const points = [...lines.values()].flat().flatMap((line) => line.points);
  const x = logAxis(
    bytes,
    points.map((point) => point.x),
    4,
    4,
  );
  const y = logAxis(
    metric.format,
    points.map((point) => point.y),
    10,
    7,
  );
  const card = (found) => {
    const { series: name, source, target, collective } = found[0].row;
    const label = `${metric.title} of ${name} against size`;
    return h(
      "section.card",
      h(
        "div.spread.wraps",
        h("h3", target ? `${source} → ${target}` : idText(name), h("span.muted", collective)),
        target && h("span.muted", idText(name)),
      ),
      lineChart({
        label,
        lines: lines.get(found),
        x,
        y,
        dashedMeans: "the raw collective of each",
      }),
      rawComparison(found),
      folded(name, "Numbers and trends", () =>
        measurementTable(found, (row) => h("code", tensorOf(row))),
      ),
    );
  };
  return paged("charts", series, 12, (some) => h("div.charts", some.map(card)));
}

/** @param {{ lane: Lane, row: Measurement }[]} found */
function speedLines(found, metric) {
  const point = (row, seconds, quartiles) => ({
    x: row.size,
    y: metric.at(row, seconds),
    spread: quartiles?.map((each) => metric.at(row, each)),
  });
  const timed = found.filter(({ row }) => isTimed(row) && row.size > 0);
  // A line has one point for a size, so another shape of that size is on a line of its own.
  const rivals = ({ lane, row }) =>
    timed.filter((each) => each.lane === lane && each.row.size === row.size);
  const nameOf = (each) =>
    rivals(each)[0] === each ? each.lane.label : `${each.lane.label}, ${tensorOf(each.row)}`;
  let spareStyle = Math.max(...found.map(({ lane }) => lane.style));
  const lines = [...groupBy(timed, nameOf)].flatMap(([label, own]) => {
    const style = rivals(own[0])[0] === own[0] ? own[0].lane.style : ++spareStyle;
    const rows = own.map(({ row }) => row);
    const raw = rows.filter((row) => row.raw_median).map((row) => point(row, row.raw_median));
    return [
      { label, style, points: rows.map((row) => point(row, row.median, row.quartiles)) },
      { label: `${label}, raw`, style, dashed: true, points: raw },
    ];
  });
  return lines
    .map((line) => ({ ...line, points: line.points.filter(({ y }) => y > 0) }))
    .filter(({ points }) => points.length);
}

/**
 * For each lane, its bus bandwidth at the largest size and that of the raw collective.
 * @param {{ lane: Lane, row: Measurement }[]} found
 */
function rawComparison(found) {
  const withRaw = found.filter(({ row }) => row.bus_bandwidth && row.raw_median);
  const line = ([lane, own]) => {
    const { row } = largest(own, (each) => each.row.size);
    const raw = bandwidthAt(row, "bus_bandwidth", row.raw_median);
    return h(
      "li",
      `${lane.label} at ${bytes(row.size)}: ${bandwidth(row.bus_bandwidth)} on the bus, raw ${bandwidth(raw)}`,
    );
  };
  return withRaw.length > 0 && h("ul.notes", [...groupBy(withRaw, ({ lane }) => lane)].map(line));
}

/** @param {{ lane: Lane, row: Measurement }[]} untimed */
function untimedCard(untimed) {
  const alike = [
    ...groupBy(untimed, ({ lane, row }) => `${lane.label} ${row.status} ${row.reason}`).values(),
  ];
  const failed = (found) => Number(kindOf(found[0].row.status) === "failed");
  alike.sort((a, b) => failed(b) - failed(a));
  const name = ({ lane, row }) =>
    h("div", link(timelineHref({ ...row, label: lane.bench.label }), idText(row.id)));
  const cells = ([first, ...rest]) => [
    [
      name(first),
      h("p.message.clamped.small.muted", first.row.reason),
      rest.length > 0 &&
        folded(`like ${first.lane.label} ${first.row.id}`, `${number(rest.length)} more`, () =>
          rest.map(name),
        ),
    ],
    first.lane.label,
    badge(first.row.status),
  ];
  const draw = (some) =>
    h("div.card.flush.cases", table("Not timed", ["Case", "Backend", "Status"], some.map(cells)));
  return (
    alike.length > 0 && [
      sectionTitle("Not timed", "Only a right result gets a time."),
      paged("untimed", alike, 10, draw),
    ]
  );
}
