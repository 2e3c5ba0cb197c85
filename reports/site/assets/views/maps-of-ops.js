// Heat maps of every op against every mesh: one for each family of cases and each backend.
"use strict";

const FAMILIES = {
  "": [
    "Every op and mesh",
    "A cell opens its map. Chains and named programs have none, and are under Cases.",
  ],
  user: ["Checked functions", "A cell opens its map."],
  models: ["Models and checkpoints", "A cell opens its cases."],
  opdb: ["Every op of opdb", "A cell opens its map."],
};

/**
 * @param {BackendTable[]} tables
 * @param {Case[][]} placed for each table, its cases that have a place
 */
function opMaps(tables, placed, shown) {
  const byFamily = placed.map((cases) => groupBy(cases, (each) => placeOf(each).family));
  return Object.entries(FAMILIES).map(([family, [title, note]]) => {
    const own = byFamily.map((families) => families.get(family) ?? []);
    const maps = own.flat().length > 0 && familyMaps(tables, own, family === "models", shown);
    return maps && [sectionTitle(title, note), h("div.maps.ops", maps)];
  });
}

/** @param {Case[][]} placed */
function familyMaps(tables, placed, areModels, shown) {
  const column = (mesh) => (areModels || isPlainMesh(mesh) ? mesh : OTHER);
  const byOp = placed.map((cases) => groupBy(cases, (each) => placeOf(each).op));
  const suiteOf = new Map(
    byOp.flatMap((ops) => [...ops].map(([op, [first]]) => [op, first.suite])),
  );
  const rows = [...groupBy(suiteOf.keys(), (op) => suiteOf.get(op)).values()].flat();
  const meshes = placed.flatMap((cases) => distinct(cases.map((each) => placeOf(each).mesh)));
  const columns = distinct(meshes.sort(byMesh).map(column));
  return tables.map(({ label }, i) => {
    const cells = new Map(
      [...byOp[i]].map(([op, cases]) => [op, groupBy(cases, (each) => column(placeOf(each).mesh))]),
    );
    const cellAt = (op, mesh) => {
      if (!cells.get(op)?.has(mesh)) return null;
      const sums = tallyOf(cells.get(op).get(mesh));
      const cases = href("cases", { backend: label, mode: shown.mode, op, mesh });
      return {
        ...statusCell(sums),
        to: areModels || mesh === OTHER ? cases : hrefWith({ op, mesh }),
        current: op === shown.op && mesh === shown.mesh,
        label: `${op} on mesh ${mesh}: ${tallyText(sums)}`,
      };
    };
    // Each framework has its own op database, so the rows of the others would all be empty.
    const own = rows[0].includes("/") ? rows.filter((op) => cells.has(op)) : rows;
    const map = {
      label: `Ops of ${label}`,
      rows: own,
      columns,
      cellAt,
      rowTitle: areModels ? "model" : "op",
      columnTitle: "mesh",
    };
    return cells.size > 0 && mapCard(label, versionsOf(placed[i]), heatmap(map));
  });
}
