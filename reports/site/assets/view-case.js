// One case: what happened on each backend, the shards of a wrong result, and how to repeat it.
"use strict";

async function caseView({ id = "", backend, mode }) {
  const results = (await loadTables()).flatMap((table) =>
    table.cases.filter((each) => each.id === id).map((each) => ({ table, each })),
  );
  if (!results.length) {
    return [
      heading(idText(id)),
      nothing(
        "None of the runs shown has this case. ",
        link(href("cases", { q: id }), "Search for it."),
      ),
    ];
  }
  const fit = ({ table, each }) =>
    4 * (table.label === backend) + 2 * (each.mode === mode) + (each.group != null);
  const { table, each } = largest(results, fit);
  const group = table.groups[each.group];
  const [evidence, groupEvidence] = await Promise.all([
    loadEvidence(each),
    group && loadEvidence(table.cases[group.first]),
  ]);
  const meanings = new Map(site.tags);
  const tags = each.tags.map((tag) =>
    h("a.tag", { href: href("cases", { tag }), title: meanings.get(tag) }, tag),
  );
  const tab = (result) =>
    h(
      "a",
      {
        href: caseHref(result.table.label, result.each),
        "aria-current": result.each === each && "true",
      },
      h("b", result.table.label),
      result.table.run.modes.length > 1 && h("span.muted", result.each.mode),
      badge(result.each.status),
    );
  return [
    heading(
      idText(id),
      [h("a.tag", { href: href("cases", { suite: each.suite }) }, `suite ${each.suite}`), tags],
      copyButton("id", id, "Copy id"),
      copyButton("link", location.href, "Copy link"),
    ),
    h("nav.tabs", { "aria-label": "Backends and modes" }, results.map(tab)),
    backend &&
      backend !== table.label &&
      h("p.warning", `No run of ${backend} that is shown has this case.`),
    verdictCard(table, each, evidence, group),
    evidence.excerpt && shardsCard(evidence.excerpt),
    group && reproCard(table, evidence, group, groupEvidence),
  ];
}

function verdictCard({ label, run, cases }, each, evidence, group) {
  const place = placeOf(each);
  const smallest = group && cases[group.first];
  const shrunk = evidence.cause || (smallest === each && group.smallest);
  const facts = [
    ["Before", each.change && (each.change[1] ? badge(each.change[1]) : "not in the run before")],
    ["Gate", each.surprise && h("b.failed", `fails: ${each.surprise}`)],
    ["Known as", each.expected],
    ["Judged", each.indirect && "by its value alone, after the backend's own cast to B"],
    [
      smallest === each ? "Findings" : "In its group",
      group && [...group.findings, ...group.conditions].map((line) => h("div", line)),
    ],
    ["Shrinks to", shrunk && shrunk !== each.id && idText(shrunk)],
    [
      "Alike",
      group?.count > 1 &&
        link(
          href("cases", { backend: label, mode: group.mode, like: group.id }),
          plural(group.count, "case"),
        ),
    ],
    [
      "Smallest",
      group && smallest !== each && link(caseHref(label, smallest), idText(smallest.id)),
    ],
    [
      "Heat map",
      place &&
        link(href("maps", { op: place.op, mesh: place.mesh }), `${place.op} on mesh ${place.mesh}`),
    ],
    ["Run", dotted(`${label} ${run.version}`, `mode ${each.mode}`, moment(run.started))],
  ].filter(([, value]) => value && value.length !== 0);
  return h(
    "section.card.verdict",
    h(
      "div",
      h("h2", badge(each.status)),
      h(
        "p.message.lead",
        each.reason ||
          (each.status === "pass" ? "Judged right on every rank." : "No reason was stored."),
      ),
      evidence.details.length > 0 && h("pre.message", evidence.details.join("\n")),
    ),
    h(
      "dl",
      facts.map(([term, value]) => [h("dt", term), h("dd", value)]),
    ),
  );
}

function reproCard({ label }, evidence, group, { script }) {
  const snippet = (title, what, text, look = "") =>
    text &&
    h(
      "div.snippet",
      h("div.spread", h("h3", title), copyButton(what, text)),
      h(`pre${look}`, { tabindex: look && 0, "aria-label": what }, text),
    );
  const own = evidence.script || evidence.repro === group.repro;
  return h(
    "section.card",
    h("h2", "Repro"),
    snippet("Run this case", "run command", evidence.command),
    snippet("Print a standalone script", "repro command", evidence.repro),
    snippet(
      own
        ? `The script, which needs only ${label}'s framework`
        : "The script for the smallest case of its group",
      "script",
      script,
      ".script",
    ),
  );
}
