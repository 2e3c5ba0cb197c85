// Heat maps of statuses with the backends side by side: src x dst, and below them op x mesh.
"use strict";

/** @param {Params} params */
async function mapsView(params) {
  const tables = await loadTables();
  const modes = distinct(tables.flatMap((table) => table.modes));
  const mode = pick(params.mode, modes, "");
  const placed = tables.map(({ cases }) =>
    cases.filter((each) => placeOf(each) && (!mode || each.mode === mode)),
  );
  const laidOut = placed.flat().filter((each) => placeOf(each).family !== "models");
  const byOp = groupBy(laidOut, (each) => placeOf(each).op);
  if (!byOp.size) {
    const none = nothing(
      "No case here is of one op on one mesh. ",
      link(href("cases"), "See the list of cases."),
    );
    return [heading("Heat maps"), placed.flat().length ? opMaps(tables, placed, { mode }) : none];
  }
  const ops = [...byOp.keys()].sort(naturally);
  const op = pick(
    params.op,
    ops,
    largest(ops, (each) => byOp.get(each).length),
  );
  const onMesh = groupBy(byOp.get(op), (each) => placeOf(each).mesh);
  const meshes = [...onMesh.keys()].sort(byMesh);
  const mesh = pick(
    params.mesh,
    meshes,
    largest(meshes, (each) => onMesh.get(each).length),
  );

  const here = onMesh.get(mesh).map((each) => placeOf(each));
  const across = acrossOf(here);
  const [rows, columns] = ["src", across].map((side) =>
    axisOf(
      here.map((place) => place[side] ?? NO_LAYOUT),
      !params.layouts,
    ),
  );
  const withFailures = (groups) => (name) => {
    const { failed } = tallyOf(groups.get(name));
    return [name, failed ? `${name}  (${number(failed)} failed)` : name];
  };
  const card = (each, i) => layoutMap(each, placed[i], { op, mesh, mode, across, rows, columns });
  return [
    heading(
      `${op} on mesh ${mesh}`,
      "Each cell stands for all shapes, dtypes and data of its two layouts, and opens those cases.",
      menu("Op", "op", ops.map(withFailures(byOp)), op),
      menu("Mesh", "mesh", meshes.map(withFailures(onMesh)), mesh),
      modes.length > 1 && menu("Mode", "mode", [["", "all"], ...modes], mode),
      (rows.foldable || columns.foldable) &&
        menu(
          "Layouts",
          "layouts",
          [
            ["", "S0, S1, B, P"],
            ["all", "all"],
          ],
          params.layouts,
        ),
    ),
    h("div.maps", tables.map(card)),
    legend(STATUS_LEGEND),
    opMaps(tables, placed, { op, mesh, mode }),
  ];
}

/** @param {BackendTable} table */
function layoutMap({ label }, placed, { op, mesh, mode, across, rows, columns }) {
  const cases = placed.filter((each) => placeOf(each).op === op && placeOf(each).mesh === mesh);
  if (!cases.length) return mapCard(label, "", h("p.muted", "No such case in this run."));
  const cells = groupBy(
    cases,
    (each) =>
      `${onAxis(rows, placeOf(each).src ?? NO_LAYOUT)} ${onAxis(columns, placeOf(each)[across] ?? NO_LAYOUT)}`,
  );
  const cellAt = (src, column) => {
    if (!cells.has(`${src} ${column}`)) return null;
    const sums = tallyOf(cells.get(`${src} ${column}`));
    const to = href("cases", { backend: label, mode, op, mesh, src, [across]: column });
    return {
      ...statusCell(sums),
      to,
      label: `src ${src}, ${ACROSS[across]} ${column}: ${tallyText(sums)}`,
    };
  };
  const map = {
    label,
    rows: rows.names,
    columns: columns.names,
    cellAt,
    rowTitle: "src",
    columnTitle: ACROSS[across],
  };
  return mapCard(
    label,
    versionsOf(cases),
    h("p.small.muted", tallyText(tallyOf(cases))),
    heatmap({ ...map, wide: columns.names.length <= 10 }),
  );
}
