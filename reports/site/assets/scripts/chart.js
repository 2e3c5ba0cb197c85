// Line charts, drawn by uPlot. Lines differ in their marker as well as in colour.
"use strict";

const MARKERS = [
  "M-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0",
  "M-3.2-3.2h6.4v6.4h-6.4z",
  "M0-4.5l4.4 7.6h-8.8z",
  "M0-4.6l4.6 4.6l-4.6 4.6l-4.6-4.6z",
  "M0 4.5l4.4-7.6h-8.8z",
  "M-1.4-4.4h2.8v3h3v2.8h-3v3h-2.8v-3h-3v-2.8h3z",
  "M4.5 0l-7.6 4.4v-8.8z",
];
const MOST_MARKERS = 40; // on one line
const LINE_COLOURS = 6;
const GREY = 35; // the style of the last colour and the first marker
const charts = new Map();

const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);
const colourName = (line) => `--line-${line.style % LINE_COLOURS}`;
const markerOf = (line) => MARKERS[line.style % MARKERS.length];

// A chart is drawn when its box first has a width, and dropped when the box leaves the page.
const chartBoxes = new ResizeObserver((entries) => {
  for (const { target, contentRect } of entries) {
    const chart = charts.get(target);
    const size = { width: contentRect.width, height: contentRect.height };
    if (!chart || !size.width) continue;
    if (chart.plot) chart.plot.setSize(size);
    else chart.plot = new uPlot({ ...chart.options, ...size }, chart.data, target);
  }
});

function dropOldCharts() {
  for (const [box, { plot }] of charts) {
    if (box.isConnected) continue;
    plot?.destroy();
    chartBoxes.unobserve(box);
    charts.delete(box);
  }
}

addEventListener("themechange", () => {
  for (const { plot } of charts.values()) plot?.redraw();
});

// A line has a `label`, a `style` number and `points` of x, y and perhaps a spread [low, high].
// A `dashed` line goes with the solid one of its style, and all of them share one key.
// An axis has a `format`, and uPlot's options for its `scale` and `axis`.
function lineChart({ label, lines, x, y, dashedMeans = "" }) {
  const xs = distinct(lines.flatMap((line) => line.points.map((point) => point.x))).sort(
    (a, b) => a - b,
  );
  const valuesOf = (line) => {
    const ys = new Map(line.points.map((point) => [point.x, point.y]));
    return xs.map((at) => ys.get(at) ?? null);
  };
  const data = [xs, ...lines.map(valuesOf)];
  const tip = h("ul.tip", { hidden: true });
  const tell = ({ cursor: { idx, left }, width }) => {
    tip.hidden = idx == null;
    if (tip.hidden) return;
    const entry = (line, i) =>
      data[i + 1][idx] != null &&
      h("li", lineSample(line), line.label, h("b", y.format(data[i + 1][idx])));
    tip.replaceChildren(h("li", x.format(xs[idx])), ...lines.map(entry).filter(Boolean));
    tip.classList.toggle("left", left > width * 0.4);
  };
  const options = {
    padding: [10, 34, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false }, points: { show: false } },
    scales: { x: { time: false, ...x.scale }, y: y.scale },
    axes: [chartAxis(x, 30), chartAxis(y, 72)],
    series: [{}, ...lines.map(chartSeries)],
    hooks: { draw: lines.map((line) => (plot) => drawPoints(plot, line)), setCursor: [tell] },
  };
  const box = h("div.chart", { role: "img", "aria-label": label }, tip);
  charts.set(box, { options, data });
  chartBoxes.observe(box);
  const keys = lines.filter((line) => !line.dashed);
  if (keys.length < lines.length) keys.push({ label: dashedMeans, dashed: true, style: GREY });
  return [
    box,
    h(
      "ul.legend.lines",
      keys.map((line) => h("li", lineSample(line), line.label)),
    ),
  ];
}

function chartAxis({ format, axis }, size) {
  return {
    size,
    font: `11px ${themed("--sans")}`,
    stroke: () => themed("--muted"),
    grid: { stroke: () => themed("--rule"), width: 1 },
    ticks: { show: false },
    gap: 7,
    filter: (_, splits) => splits,
    values: (_, splits) => splits.map((value) => format(value)),
    ...axis,
  };
}

function chartSeries(line) {
  const stroke = () => themed(colourName(line));
  return {
    stroke,
    width: line.dashed ? 1.25 : 2,
    dash: line.dashed ? [5, 4] : [],
    spanGaps: true,
    points: { show: false },
  };
}

function drawPoints(plot, line) {
  const { ctx } = plot;
  const height = (value) => plot.valToPos(value, "y", true);
  const every = Math.ceil(line.points.length / MOST_MARKERS);
  for (const point of line.points.filter((_, i) => i % every === 0)) {
    ctx.save();
    ctx.setLineDash([]);
    ctx.strokeStyle = themed(colourName(line));
    ctx.fillStyle = line.dashed ? themed("--card") : ctx.strokeStyle;
    ctx.translate(plot.valToPos(point.x, "x", true), 0);
    if (point.spread) {
      const [from, to] = point.spread.map(height);
      ctx.fillRect(-uPlot.pxRatio / 2, from, uPlot.pxRatio, to - from);
    }
    ctx.translate(0, height(point.y));
    ctx.scale(uPlot.pxRatio * 0.85, uPlot.pxRatio * 0.85);
    ctx.lineWidth = 1.2;
    const marker = new Path2D(markerOf(line));
    ctx.fill(marker);
    ctx.stroke(marker);
    ctx.restore();
  }
}

function lineSample(line) {
  return svg(
    "svg",
    {
      viewBox: "-14 -6 28 12",
      width: 28,
      height: 12,
      stroke: "currentColor",
      "aria-hidden": "true",
      style: { color: `var(${colourName(line)})` },
    },
    svg("path", {
      d: "M-14 0h28",
      "stroke-width": line.dashed ? 1.25 : 2,
      "stroke-dasharray": line.dashed && "4 3",
    }),
    svg("path", {
      d: markerOf(line),
      style: { fill: line.dashed ? "var(--card)" : "currentColor" },
    }),
  );
}
