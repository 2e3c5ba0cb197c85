// The list of cases: one row for an id, with what each backend made of it.
"use strict";

const CHANGES = {
  regression: "regressions",
  fix: "fixes",
  other: "other changes",
  new: "new cases",
};
const CHIPS = { op: "op", mesh: "mesh", src: "src", ...ACROSS, tag: "tag", like: "fails like" };

const caseHref = (backend, { id, mode }) => href("case", { id, backend, mode });

// Every word must be in the id, in any letter case. A `*` stands for any text.
function idMatcher(query) {
  const words = query
    .toLowerCase()
    .split(/\s+/)
    .filter(Boolean)
    .map((word) => word.split("*"));
  const holds = (id, pieces) => {
    let from = 0;
    return pieces.every((piece) => {
      const at = id.indexOf(piece, from);
      from = at + piece.length;
      return at >= 0;
    });
  };
  return (id) => words.every((pieces) => holds(id.toLowerCase(), pieces));
}

function caseFilter(params, groups = []) {
  const { q, suite, mode, status, change, tag, op, mesh, like } = params;
  const inId = idMatcher(q ?? "");
  const layout = (side) =>
    params[side] && ((each) => placeOf(each) && layoutMatches(params[side], placeOf(each)[side]));
  const tests = [
    suite && ((each) => each.suite === suite),
    mode && ((each) => each.mode === mode),
    status &&
      ((each) =>
        [each.status, kindOf(each.status), each.surprise && "unexpected"].includes(status)),
    change && ((each) => each.change?.[0] === change),
    tag && ((each) => each.tags.includes(tag)),
    like && ((each) => groups[each.group]?.id === like),
    q && (({ id }) => inId(id)),
    op && ((each) => placeOf(each)?.op === op),
    mesh &&
      ((each) =>
        placeOf(each) &&
        (mesh === OTHER ? !isPlainMesh(placeOf(each).mesh) : placeOf(each).mesh === mesh)),
    ...["src", ...Object.keys(ACROSS)].map(layout),
  ].filter(Boolean);
  return (each) => tests.every((test) => test(each));
}

async function casesView(params) {
  const tables = await loadTables();
  const found = tables
    .filter(({ label }) => !params.backend || label === params.backend)
    .flatMap(({ cases, groups }) => cases.filter(caseFilter(params, groups)));
  // The id that was asked for comes first, and then the failures.
  const exact = (params.q ?? "").trim();
  const ids = distinct(
    [
      ...found.filter(({ id }) => id === exact),
      ...found.filter((each) => each.group != null),
      ...found,
    ].map(({ id }) => id),
  );
  const subtitle = found.length
    ? `${plural(ids.length, "id")}: ${tallyText(tallyOf(found))}`
    : "No case matches.";
  announce(subtitle);
  const chips = Object.entries(CHIPS)
    .filter(([name]) => params[name])
    .map(([name, text]) => filterChip(name, `${text} ${params[name]}`));
  return [
    heading("Cases", subtitle, caseMenus(tables, params)),
    chips.length > 0 && h("p.chips", chips),
    ids.length
      ? paged(ids, 100, (some) => caseRows(tables, some, new Set(found)))
      : nothing(
          "Search for parts of an id, such as ",
          h("code", "2x2 f16 S0,*"),
          ", or ",
          link(href("cases"), "clear the search and filters"),
          ".",
        ),
  ];
}

function caseMenus(tables, params) {
  const runs = tables.map(({ run }) => run);
  const all = (name, values) => [
    ["", "all"],
    ...distinct([...values, params[name]].filter(Boolean)),
  ];
  const statuses = [
    "pass",
    "failed",
    "unexpected",
    ...runs.flatMap(({ counts }) => counts.map(([status]) => status)),
  ];
  const modes = all(
    "mode",
    runs.flatMap((run) => run.modes),
  );
  return [
    backendMenu(tables, params),
    menu(
      "Suite",
      "suite",
      all("suite", runs.flatMap(({ suites }) => suites.map(([suite]) => suite)).sort(naturally)),
      params.suite,
    ),
    menu("Status", "status", all("status", statuses), params.status),
    modes.length > 2 && menu("Mode", "mode", modes, params.mode),
    runs.some((run) => run.changes) &&
      menu("Change", "change", [["", "any or none"], ...Object.entries(CHANGES)], params.change),
  ];
}

function filterChip(name, text) {
  return h(
    "a.tag",
    { href: hrefWith({ [name]: null }), "aria-label": `Remove the filter ${text}` },
    `${text} ×`,
  );
}

function caseRows(tables, ids, found) {
  const wanted = new Set(ids);
  const byId = tables.map(({ cases }) =>
    groupBy(
      cases.filter(({ id }) => wanted.has(id)),
      ({ id }) => id,
    ),
  );
  const row = (id) => {
    const hits = tables.flatMap(({ label }, i) =>
      (byId[i].get(id) ?? []).filter((each) => found.has(each)).map((each) => ({ label, each })),
    );
    const { label, each } = hits.find((hit) => hit.each.group != null) ?? hits[0];
    return [
      [
        link(caseHref(label, each), idText(id)),
        each.reason && h("p.message.clamped.small.muted", `${label}: ${each.reason}`),
      ],
      ...tables.map((table, i) => outcomes(table, byId[i].get(id) ?? [])),
    ];
  };
  return h(
    "div.card.flush.cases",
    table("Cases", ["Case", ...tables.map(({ label }) => label)], ids.map(row)),
  );
}

// One badge for each status, however many modes had it.
function outcomes({ label, run }, cases) {
  const alike = [...groupBy(cases, (each) => `${each.status} ${each.change?.[1] ?? ""}`).values()];
  const outcome = (same) => {
    const [first, modes] = [same[0], same.map((each) => each.mode).join(", ")];
    const which = same.length > 1 ? `${same.length} modes` : first.mode;
    const note = dotted(alike.length > 1 && which, first.change?.[1] && `was ${first.change[1]}`);
    // The row's id is its one stop for Tab, and its page leads to all of these.
    const attributes = {
      href: caseHref(label, first),
      title: run.modes.length > 1 && modes,
      tabindex: -1,
    };
    return h(
      "a.outcome",
      attributes,
      h("span.owner", label),
      badge(first.status),
      note.length > 0 && h("span.small.muted", note),
    );
  };
  return alike.map(outcome);
}
