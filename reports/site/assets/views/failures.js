// The causes of failures, each with its smallest case, its script and its report.
"use strict";

/** @param {Params} params */
async function failuresView(params) {
  const tables = await loadTables();
  const failures = tables.flatMap(({ cases }) => cases.filter((each) => each.group));
  const values = (name) => distinct(failures.map((each) => each[name])).sort(naturally);
  const shown = tables.filter(({ label }) => !params.backend || label === params.backend);
  return [
    heading(
      "Failures",
      "By cause. Those that fail the gate come first, then wrong results.",
      backendMenu(tables, params),
      filterMenu("Suite", "suite", values("suite"), params),
      filterMenu("Status", "status", values("status"), params),
      values("mode").length > 1 && filterMenu("Mode", "mode", values("mode"), params),
    ),
    filterChips(params),
    shown.length
      ? shown.map((each) => failuresOf(each, params))
      : nothing("This site has no such run."),
  ];
}

const backendMenu = (tables, params) =>
  filterMenu(
    "Backend",
    "backend",
    tables.map(({ label }) => label),
    params,
  );

/** @param {BackendTable} table */
function failuresOf(table, params) {
  const failed = selectCases(
    table.cases.filter((each) => each.group),
    params,
  );
  const members = groupBy(failed, (each) => each.group.cause);
  const urgency = (cause) =>
    2 * Number(Boolean(leadingCase(cause).surprise)) +
    Number(leadingCase(cause).status === "wrong");
  const causes = table.causes
    .filter((cause) => members.has(cause))
    .sort((a, b) => urgency(b) - urgency(a));
  const counts = failed.length
    ? `${plural(failed.length, "failure")} with ${plural(causes.length, "cause")}`
    : "no failures";
  const item = (cause) => causeItem(cause, members.get(cause), params);
  return h(
    "section",
    sectionTitle(table.label, dotted(versionsOf(table.cases), counts)),
    causes.length > 0 &&
      paged(`causes of ${table.label}`, causes, 25, (some) =>
        h("ul.card.flush.causes", some.map(item)),
      ),
  );
}

/**
 * @param {Cause} cause
 * @param {Case[]} members those that pass the filters
 */
function causeItem(cause, members, params) {
  const groups = new Set(members.map((each) => each.group));
  const group = cause.groups.find((each) => groups.has(each));
  const { smallestCase } = group;
  const example = members.includes(smallestCase)
    ? smallestCase
    : members.find((each) => each.group === group);
  const { run } = example;
  const { suite, status, mode } = params;
  const all = href("cases", {
    backend: run.label,
    of: run.examples && run.key,
    cause: cause.key,
    suite,
    status,
    mode,
  });
  const ops = distinct(members.map((each) => placeOf(each)?.op).filter(Boolean));
  const parts = (evidence) => [
    moduleList(evidence),
    reproParts(group, evidence, Boolean(params.cause)),
  ];
  return h(
    "li",
    h("div.statuses", distinct(members.map((each) => each.status)).map(badge)),
    h(
      "div.about",
      h("h3.clamped", causeName(cause)),
      group.title && group.title !== cause.title && h("p.message", group.title),
      h(
        "p",
        h("a.example", { href: caseHref(example) }, idText(example.id)),
        run.modes.length > 1 && h("span.tag", example.mode),
        example.surprise
          ? h("span.tag.alarm", run.examples ? "fails the check" : "fails the gate")
          : h("span.tag", "known"),
      ),
      !cause.title.endsWith(example.reason) && h("p.message.clamped.small.muted", example.reason),
      h(
        "p.small.muted",
        dotted(group.conditions.join("; "), ops.length > 1 && `in ${firstFew(ops)}`),
      ),
      later("div.parts", loadEvidence(smallestCase).then(parts)),
    ),
    h("a.members", { href: all }, plural(members.length, "case")),
  );
}
