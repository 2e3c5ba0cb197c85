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

async function trafficView(params) {
  const lanes = await loadLanes();
  const isCast = (row) => row.target && row.least_bytes != null;
  const casts = lanes.flatMap(({ rows }) => rows.filter(isCast));
  if (!casts.length)
    return [
      heading("Traffic"),
      lanes.length ? nothing("These benchmarks have no casts.") : noBenchmarks(),
    ];
  const pairOf = (row) => `${row.source} ${row.target}`;
  const pairs = (rows) => distinct(rows.map(pairOf)).length;
  const onMesh = groupBy(casts, (row) => row.mesh);
  const meshes = [...onMesh.keys()].sort(byMesh);
  const mesh = pick(
    params.mesh,
    meshes,
    largest(meshes, (each) => pairs(onMesh.get(each))),
  );
  const sizes = distinct(onMesh.get(mesh).map((row) => row.size)).sort((a, b) => a - b);
  const size = pick(Number(params.size), sizes, "");
  const isHere = (row) => row.target && row.mesh === mesh && (!size || row.size === size);
  const here = lanes.flatMap(({ rows }) => rows.filter(isHere));
  const [rows, columns] = ["source", "target"].map(
    (side) => axisOf(here.map((row) => row[side])).names,
  );

  const card = (lane) => {
    const own = lane.rows.filter(isHere);
    const cells = groupBy(own, pairOf);
    const cellAt = (src, dst) => {
      if (!cells.has(`${src} ${dst}`)) return null;
      const { words, ...look } = trafficCell(tellingSize(cells.get(`${src} ${dst}`)));
      const current = src === params.src && dst === params.dst;
      return {
        ...look,
        current,
        to: hrefWith({ mesh, src, dst }),
        label: `${src} to ${dst}: ${words}`,
      };
    };
    const methods = distinct(own.map((row) => row.counted_by).filter(Boolean));
    return mapCard(
      lane.label,
      lane.bench.version,
      h("p.small.muted", trafficSummary([...cells.values()].map(tellingSize))),
      heatmap({
        label: lane.label,
        rows,
        columns,
        cellAt,
        rowTitle: "src",
        columnTitle: "dst",
        wide: columns.length <= 10,
      }),
      h(
        "p.small.muted",
        `Bytes sent: ${methods.join("; ") || "the run does not say how they were counted"}`,
      ),
    );
  };
  const counted = lanes.filter(({ rows }) =>
    rows.some((row) => isHere(row) && row.sent_bytes != null),
  );
  const uncounted = lanes.filter((lane) => !counted.includes(lane));
  const isChosen = (row) => isHere(row) && row.source === params.src && row.target === params.dst;
  const chosen = lanes
    .map((lane) => ({ lane, row: tellingSize(lane.rows.filter(isChosen)) }))
    .filter(({ row }) => row);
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
    ),
    counted.length > 0 && [h("div.maps.traffic", counted.map(card)), legend(TRAFFIC_LEGEND)],
    uncounted.length > 0 &&
      h(
        "p.muted",
        `No bytes sent were measured here for ${uncounted.map(({ label }) => label).join(", ")}.`,
      ),
    chosen.length > 0 &&
      h(
        "section.card.revealed",
        h("h2", `${params.src} → ${params.dst}`),
        measurementTable(chosen),
      ),
    benchNotes(lanes),
  ];
}

// Of one cast's sizes: one that failed, or else the largest, in which headers weigh least.
function tellingSize(rows) {
  const measured = rows.filter((row) => row.sent_bytes != null);
  const failed = rows.find((row) => kindOf(row.status) === "failed");
  return failed ?? largest(measured.length ? measured : rows, (row) => row.size);
}

function trafficCell({ status, size, sent_bytes: sent, least_bytes: least }) {
  if (status !== "pass")
    return { look: kindOf(status), text: KINDS[kindOf(status)].sign, words: status };
  if (sent == null || least == null)
    return { look: "not_run", text: "?", words: `not measured; the least is ${bytes(least)}` };
  const amounts = `sent ${bytes(sent)}, least ${bytes(least)}, of ${bytes(size)}`;
  if (!least) return { look: sent ? "over-4" : "free", text: sent ? "∞" : "·", words: amounts };
  const ratio = sent / least;
  const step = TRAFFIC_STEPS.filter((limit) => ratio >= limit).length;
  return {
    look: `over-${step}`,
    text: String(Number(ratio.toFixed(ratio < 10 ? 1 : 0))),
    words: `${times(ratio)}, ${amounts}`,
  };
}

function trafficSummary(rows) {
  const measured = rows.filter((row) => row.least_bytes && row.sent_bytes != null);
  if (!measured.length) return "No cast that moves data was measured";
  const ratios = measured.map((row) => row.sent_bytes / row.least_bytes);
  const least = ratios.filter((ratio) => ratio < TRAFFIC_STEPS[0]).length;
  const needless = rows.filter((row) => row.least_bytes === 0 && row.sent_bytes > 0).length;
  return dotted(
    `${least} of the ${plural(measured.length, "cast")} that must move data send the least`,
    `at worst ${times(Math.max(...ratios))}`,
    needless > 0 && `${needless} more send what they need not`,
  );
}
