// The picture of a wrong tensor: a piece of each rank's shard, with its wrong elements marked.
"use strict";

function shardsCard({ name, type, mesh, tiles }) {
  const [, dimensions = "", layout = ""] = type.split(":");
  const shape = dimensions.split("x").map(Number);
  const partial = /(^|,)P/.test(layout);
  const axes = mesh.split("@")[0].split("x").map(Number);
  const ranks = axes.reduce((product, size) => product * size, 1);
  // Where rank order is the mesh's order, the tiles lie as the ranks do on it.
  const asMesh = axes.length > 1 && isPlainMesh(mesh) && tiles.length === ranks;
  const style = { gridTemplateColumns: `repeat(${axes.at(-1)}, minmax(0, max-content))` };
  const note = dotted(
    "Indices are global",
    "a wrong element is boxed, over the value that it should have",
    partial && "each rank holds a summand, and that value is what they must reduce to",
    tiles.length < ranks && `${tiles.length} of ${ranks} ranks are shown`,
  );
  return h(
    "section.card",
    h("h2", `Shards of ${name}`, h("span.muted", h("code", type), ` on mesh ${mesh}`)),
    h(
      asMesh ? "div.tiles.as-mesh" : "div.tiles",
      { style },
      tiles.map((tile) => tileFigure(tile, shape)),
    ),
    h("p.muted.small", note),
  );
}

function tileFigure(tile, shape) {
  const size = tile.region.reduce((product, [start, stop]) => product * (stop - start), 1);
  const shown = tile.got.flat().length;
  const region = `[${tile.region.map((span) => span.join(":")).join(", ")}]`;
  const verdict = tile.wrong_count
    ? h("span.failed", sign("failed"), `${number(tile.wrong_count)} of ${number(size)} wrong`)
    : size > 0 && h("span.pass", sign("pass"), "none wrong");
  return h(
    "figure.tile",
    h(
      "figcaption",
      regionMap(tile.region, shape),
      h("div", h("b", `rank ${tile.rank} `), h("code.muted", region), h("div.small", verdict)),
    ),
    shown
      ? scroller(`Shard of rank ${tile.rank}`, tileTable(tile))
      : h("p.muted.small", "An empty shard."),
    shown < size &&
      h(
        "p.muted.small",
        `${shown} of its ${number(size)} elements, from [${tile.start.join(", ")}]`,
      ),
  );
}

function tileTable({ got, wrong, want, start }) {
  const wanted = new Map(wrong.map((at, i) => [String(at), want[i] ?? "?"]));
  const index = (dimension, offset) =>
    start.length >= -dimension ? String(start.at(dimension) + offset) : "";
  const element = (value, row, column) => {
    const right = wanted.get(String([row, column]));
    return right === undefined
      ? h("td", value)
      : h("td.wrong", h("b", h("i", "got "), value), h("span", h("i", "want "), right));
  };
  const line = (values, row) =>
    h(
      "tr",
      h("th", { scope: "row" }, index(-2, row)),
      values.map((value, column) => element(value, row, column)),
    );
  const top = got[0].map((_, column) => h("th", { scope: "col" }, index(-1, column)));
  return h("table.shard", h("thead", h("tr", h("th"), top)), h("tbody", got.map(line)));
}

// Which part of the whole tensor a shard is, in the last two dimensions.
function regionMap(region, shape) {
  const side = 30;
  const span = (dimension) => {
    const [own, length] = [region.at(dimension), shape.at(dimension)];
    return own && length
      ? [(side * own[0]) / length, (side * (own[1] - own[0])) / length]
      : [0, side];
  };
  const [[y, height], [x, width]] = [span(-2), span(-1)];
  return svg(
    "svg",
    { class: "region", viewBox: "-1 -1 32 32", width: 32, height: 32, "aria-hidden": "true" },
    svg("rect", { x, y, width, height, class: "held" }),
    svg("rect", { width: side, height: side }),
  );
}
