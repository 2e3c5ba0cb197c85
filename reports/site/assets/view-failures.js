// The groups of failures that look alike, each told through its smallest case.
"use strict";

async function failuresView(params) {
  const tables = await loadTables();
  const filter = { suite: params.suite, status: params.status, mode: params.mode };
  const failures = tables.flatMap(({ cases }) => cases.filter((each) => each.group != null));
  const choices = (name) => [
    ["", "all"],
    ...distinct([...failures.map((each) => each[name]), params[name]].filter(Boolean)).sort(
      naturally,
    ),
  ];
  const shown = tables.filter(({ label }) => !params.backend || label === params.backend);
  return [
    heading(
      "Failures",
      "Failures that look alike are one group. Those that fail the gate come first, then wrong results.",
      backendMenu(tables, params),
      menu("Suite", "suite", choices("suite"), params.suite),
      menu("Status", "status", choices("status"), params.status),
      choices("mode").length > 2 && menu("Mode", "mode", choices("mode"), params.mode),
    ),
    shown.length
      ? shown.map((each) => failuresOf(each, filter))
      : nothing("This site has no run of that backend."),
  ];
}

function backendMenu(tables, params) {
  const labels = distinct([...tables.map(({ label }) => label), params.backend].filter(Boolean));
  return menu("Backend", "backend", [["", "all"], ...labels], params.backend);
}

function failuresOf(table, filter) {
  const matches = caseFilter(filter);
  const failed = table.cases.filter((each) => each.group != null && matches(each));
  const groups = [...groupBy(failed, (each) => each.group)].sort(([a], [b]) => a - b);
  const counts = failed.length
    ? `${plural(failed.length, "failure")} in ${plural(groups.length, "group")}`
    : "no failures";
  const draw = (some) =>
    h(
      "ul.card.flush.groups",
      some.map(([, members]) => groupItem(table, members, filter)),
    );
  return h(
    "section",
    h("h2.section", table.label, h("span.muted", dotted(table.run.version, counts))),
    groups.length > 0 && paged(groups, 40, draw),
  );
}

function groupItem({ label, run, cases, groups }, members, filter) {
  const group = groups[members[0].group];
  const smallest = cases[group.first];
  const first = members.includes(smallest) ? smallest : members[0];
  const all = href("cases", { ...filter, backend: label, mode: group.mode, like: group.id });
  return h(
    "li",
    h("div", badge(first.status)),
    h(
      "div",
      h("a.title", { href: caseHref(label, first) }, idText(first.id)),
      run.modes.length > 1 && h("span.tag", first.mode),
      first.surprise && h("span.tag.alarm", "fails the gate"),
      h("p.message.clamped", first.reason),
      h(
        "p.small.muted",
        dotted(first.expected && `Known: ${first.expected}`, group.conditions.join("; ")),
      ),
    ),
    h("a.members", { href: all }, plural(members.length, "case")),
  );
}
