// The list of cases: one row for an id, with what each backend made of it.
"use strict";

const CHANGES = {
  regression: "regressions",
  fix: "fixes",
  other: "other changes",
  new: "new cases",
};

/** @param {Params} params */
async function casesView(params) {
  const tables = await loadTables();
  await markChanges(tables.flatMap(({ runs }) => runs));
  const found = selectCases(
    tables.flatMap(({ cases }) => cases),
    params,
  );
  // The id that was asked for comes first, and then the failures.
  const { words } = readQuery(params.q ?? "");
  const ordered = [
    ...found.filter(({ id }) => words.includes(id)),
    ...found.filter((each) => each.group),
    ...found,
  ];
  const ids = distinct(ordered.map((each) => each.unseeded));
  const subtitle = found.length
    ? `${plural(ids.length, "id")}: ${tallyText(tallyOf(found))}`
    : "No case matches.";
  announce(subtitle);
  return [
    heading("Cases", subtitle, caseMenus(tables, params)),
    filterChips(params),
    words.length > 0 && matchingCauses(found, words),
    ids.length
      ? paged("cases", ids, 100, (some) => caseRows(tables, some, new Set(found)))
      : nothing(
          "Search for the name of a cause or for parts of an id, such as ",
          h("code", "2x2 f16 S0,*"),
          ", or ",
          link(href("cases"), "clear the search and filters"),
          ".",
        ),
  ];
}

/** @param {Case[]} found */
function matchingCauses(found, words) {
  const matches = wordMatcher(words);
  const causes = distinct(found.filter((each) => each.group).map((each) => each.group.cause));
  const named = causes.filter(({ name, title }) => matches(`${name} ${title}`)).slice(0, 3);
  const item = (cause) =>
    h(
      "li.clamped",
      `A cause on ${leadingCase(cause).run.label}: `,
      link(causeHref(cause), causeName(cause)),
    );
  return named.length > 0 && h("ul.small", named.map(item));
}

/** @param {BackendTable[]} tables */
function caseMenus(tables, params) {
  const runs = tables.flatMap((table) => table.runs);
  const suites = runs.flatMap((run) => run.suites.map(([suite]) => suite)).sort(naturally);
  const statuses = runs.flatMap(({ counts }) => counts.map(([status]) => status));
  const modes = distinct(runs.flatMap((run) => run.modes));
  return [
    backendMenu(tables, params),
    filterMenu("Suite", "suite", suites, params),
    filterMenu("Status", "status", ["pass", "failed", "unexpected", ...statuses], params),
    (modes.length > 1 || params.mode) && filterMenu("Mode", "mode", modes, params),
    runs.some((run) => run.changes) &&
      menu("Change", "change", [["", "any or none"], ...Object.entries(CHANGES)], params.change),
  ];
}

/**
 * @param {BackendTable[]} tables
 * @param {Set<Case>} found
 */
function caseRows(tables, ids, found) {
  const wanted = new Set(ids);
  const byId = tables.map(({ cases }) =>
    groupBy(
      cases.filter((each) => wanted.has(each.unseeded)),
      (each) => each.unseeded,
    ),
  );
  const row = (id) => {
    const columns = byId.map((own) => own.get(id) ?? []);
    const hits = columns.flat().filter((each) => found.has(each));
    const first = hits.find((each) => each.group) ?? hits[0];
    return [
      [
        link(caseHref(first), idText(first.id)),
        first.reason && h("p.message.clamped.small.muted", `${first.run.label}: ${first.reason}`),
      ],
      ...columns.map(outcomes),
    ];
  };
  return h(
    "div.card.flush.cases",
    table("Cases", ["Case", ...tables.map(({ label }) => label)], ids.map(row)),
  );
}

/**
 * One badge for each status, however many modes had it.
 * @param {Case[]} cases
 */
function outcomes(cases) {
  const was = (each) => (each.before ? `was ${outcomeOf(each.before)}` : "");
  const alike = [...groupBy(cases, (each) => `${each.status} ${was(each)}`).values()];
  const outcome = (same) => {
    const [first, modes] = [same[0], distinct(same.map((each) => each.mode))];
    const which = modes.length > 1 ? `${modes.length} modes` : first.mode;
    const note = dotted(alike.length > 1 && which, was(first));
    // The row's id is its one stop for Tab, and its page leads to all of these.
    const attributes = {
      href: caseHref(first),
      title: first.run.modes.length > 1 && modes.join(", "),
      tabindex: -1,
    };
    return h(
      "a.outcome",
      attributes,
      h("span.owner", first.run.label),
      badge(first.status),
      note.length > 0 && h("span.small.muted", note),
    );
  };
  return alike.map(outcome);
}
