// Heat maps of the bytes that each cast sent, over the least that it must send.
"use strict";

// Up to which ratio each shade goes. The first leaves room for a transport's headers.
const TRAFFIC_STEPS = [1.05, 1.55, 2.55, 4.05];
const TRAFFIC_LEGEND = [
  ["over-0", "1", "the least"],
  ["over-1", "1.5", "to 1.5×"],
  ["over-2", "2", "to 2.5×"],
  ["over-3", "4", "to 4×"],
  ["over-4", "6", "more"],
  ["free", "·", "none needed, none sent"],
  ["over-4", "∞", "none needed, some sent"],
  ["not_run", "?", "not measured"],
  ["unsupported", "–", "unsupported"],
  ["failed", "✕", "failed"],
];

/** @param {Measurement} row */
const pairOf = (row) => `${row.source} ${row.target}`;

/** @param {Params} params */
async function trafficView(params) {
  const lanes = await loadLanes();
  const casts = lanes.flatMap(({ rows }) =>
    rows.filter((row) => row.target && row.least_bytes != null),
  );
  if (!casts.length) {
    const why = lanes.length ? nothing("These benchmarks have no casts.") : noBenchmarks();
    return [heading("Traffic"), why, benchRunMenus()];
  }
  const onMesh = groupBy(casts, (row) => row.mesh);
  const meshes = [...onMesh.keys()].sort(byMesh);
  const mesh = pick(
    params.mesh,
    meshes,
    largest(meshes, (each) => distinct(onMesh.get(each).map(pairOf)).length),
  );
  const sizes = distinct(onMesh.get(mesh).map((row) => row.size)).sort((a, b) => a - b);
  const size = pick(Number(params.size), sizes, "");
  const dtypes = distinct(onMesh.get(mesh).map(dtypeOf)).sort(naturally);
  const dtype = pick(params.dtype, dtypes, "");
  const isHere = (row) =>
    row.target &&
    row.mesh === mesh &&
    (!size || row.size === size) &&
    (!dtype || dtypeOf(row) === dtype);
  const here = lanes.flatMap(({ rows }) => rows.filter(isHere));
  const [rows, columns] = ["source", "target"].map(
    (side) => axisOf(here.map((row) => row[side])).names,
  );
  const counted = lanes.filter((lane) =>
    lane.rows.some((row) => isHere(row) && row.sent_bytes != null),
  );
  const uncounted = lanes.filter((lane) => !counted.includes(lane)).map(({ label }) => label);
  const card = (lane) =>
    trafficMap(lane, lane.rows.filter(isHere), { rows, columns, mesh }, params);
  const chosen = measured(
    lanes,
    (row) => isHere(row) && pairOf(row) === `${params.src} ${params.dst}`,
  );
  return [
    heading(
      `Traffic over the minimum, on mesh ${mesh}`,
      "Bytes that all ranks sent in a cast, over the least that it needs. A cell opens its numbers.",
      menu("Mesh", "mesh", meshes, mesh),
      menu(
        "Size",
        "size",
        [["", "largest of each"], ...sizes.map((each) => [each, bytes(each)])],
        size,
      ),
      dtypes.length > 1 && menu("Dtype", "dtype", [["", "worst of all"], ...dtypes], dtype),
    ),
    benchRunMenus(),
    counted.length > 0 && [h("div.maps.traffic", counted.map(card)), legend(TRAFFIC_LEGEND)],
    uncounted.length > 0 &&
      h("p.muted", `No bytes sent were measured here for ${uncounted.join(", ")}.`),
    chosen.length > 0 &&
      h(
        "section.card.revealed",
        h("h2", `${params.src} → ${params.dst}`),
        measurementTable(chosen),
      ),
  ];
}

const dtypeOf = (row) => tensorOf(row).split(":")[0];

/**
 * @param {Lane} lane
 * @param {Measurement[]} own
 */
function trafficMap(lane, own, { rows, columns, mesh }, params) {
  const cells = new Map(
    [...groupBy(own, pairOf)].map(([pair, alike]) => [pair, tellingCasts(alike)]),
  );
  const cellHref = (src, dst) => hrefWith({ mesh, src, dst });
  const cellAt = (src, dst) => {
    const casts = cells.get(`${src} ${dst}`);
    if (!casts) return null;
    const { look, text } = trafficCell(largest(casts, excessOf));
    const words = casts.map((row) => `${tensorOf(row)} ${trafficCell(row).words}`);
    return {
      look,
      text: casts.length > 1 ? `${text}*` : text,
      current: src === params.src && dst === params.dst,
      to: cellHref(src, dst),
      label: `${src} to ${dst}: ${words.join("; ")}`,
    };
  };
  const methods = distinct(own.map((row) => row.counted_by).filter(Boolean));
  const wide = columns.length <= 10;
  return mapCard(
    lane.label,
    lane.bench.version,
    h("p.small.muted", trafficSummary([...cells.values()].flat(), cellHref)),
    heatmap({
      label: lane.label,
      rows,
      columns,
      cellAt,
      rowTitle: "src",
      columnTitle: "dst",
      wide,
    }),
    [...cells.values()].some((casts) => casts.length > 1) &&
      h("p.small.muted", "* the worst of several dtypes or shapes"),
    h(
      "p.small.muted",
      `Bytes sent: ${methods.join("; ") || "the run does not say how they were counted"}`,
    ),
  );
}

/**
 * Of one cell's casts, those that speak for it. A sweep over sizes is told by its largest, in
 * which headers weigh least; other dtypes, other shapes of that size and failures stand beside it.
 * @param {Measurement[]} casts
 */
function tellingCasts(casts) {
  return [...groupBy(casts, (row) => row.series).values()].flatMap((series) => {
    const counted = series.filter((row) => row.sent_bytes != null);
    const sized = counted.length ? counted : series;
    const { size } = largest(sized, (row) => row.size);
    const failed = series.find((row) => kindOf(row.status) === "failed");
    return failed
      ? distinct([failed, ...counted.filter((row) => row.size === size)])
      : sized.filter((row) => row.size === size);
  });
}

/**
 * How bad a cast is, for choosing the worst.
 * @param {Measurement} cast
 */
function excessOf({ status, sent_bytes: sent, least_bytes: least }) {
  if (kindOf(status) === "failed") return Number.POSITIVE_INFINITY;
  if (sent == null) return -1;
  return least ? sent / least : sent && Number.MAX_VALUE;
}

function trafficCell({ status, size, sent_bytes: sent, least_bytes: least }) {
  if (status !== "pass")
    return { look: kindOf(status), text: KINDS[kindOf(status)].sign, words: status };
  if (sent == null || least == null)
    return { look: "not_run", text: "?", words: `not measured; the least is ${bytes(least)}` };
  const amounts = `sent ${bytes(sent)}, least ${bytes(least)}, of ${bytes(size)}`;
  if (!least) return { look: sent ? "over-4" : "free", text: sent ? "∞" : "·", words: amounts };
  const excess = sent / least;
  const step = TRAFFIC_STEPS.filter((limit) => excess >= limit).length;
  return {
    look: `over-${step}`,
    text: String(Number(excess.toFixed(excess < 10 ? 1 : 0))),
    words: `${times(excess)}, ${amounts}`,
  };
}

/** @param {Measurement[]} rows */
function trafficSummary(rows, cellHref) {
  const moving = rows.filter((row) => row.least_bytes && row.sent_bytes != null);
  if (!moving.length) return "No cast that moves data was measured";
  const least = moving.filter((row) => excessOf(row) < TRAFFIC_STEPS[0]).length;
  const worst = largest(moving, excessOf);
  const name = link(cellHref(worst.source, worst.target), `${worst.source} to ${worst.target}`);
  const needless = rows.filter((row) => row.least_bytes === 0 && row.sent_bytes > 0).length;
  return dotted(
    `${least} of the ${plural(moving.length, "cast")} that must move data send the least`,
    least < moving.length && [
      `at worst ${times(excessOf(worst))}, from `,
      name,
      ` (${tensorOf(worst)})`,
    ],
    needless > 0 && `${needless} more send what they need not`,
  );
}
