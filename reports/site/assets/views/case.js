// One case: what happened on each backend, the shards of a wrong result, and how to repeat it.
"use strict";

const OTHER_RUNS_SEARCHED = 20;

/** @param {Params} params */
async function caseView(params) {
  // Mail and chat programs may turn the + of a step into a space.
  const { words, mode: pastedMode } = readQuery((params.id ?? "").replaceAll("/ ", "/+"));
  const names = [params.id, words.join(" ")];
  const results = await resultsOf(names);
  if (!results.length) {
    const search = link(href("cases", { q: params.id }), "Search for it.");
    return [
      heading(idText(params.id ?? "")),
      nothing("None of the runs shown has this case. ", search),
    ];
  }
  const { backend, mode = pastedMode } = params;
  /** @param {Case} each */
  const fit = ({ run, mode: own, group }) =>
    8 * Number(run.key === params.of) +
    4 * Number(run.label === backend) +
    2 * Number(own === mode) +
    Number(Boolean(group));
  const each = largest(results, fit);
  const { run, group } = each;
  const [evidence, groupEvidence] = await Promise.all([
    loadEvidence(each),
    group && loadEvidence(group.smallestCase),
    markChanges([run]),
  ]);
  const tag = (name) =>
    h("a.tag", { href: href("cases", { tag: name }), title: site.tags.get(name) }, name);
  const tab = (result) =>
    h(
      "a",
      { href: caseHref(result), "aria-current": result === each && "true" },
      h("b", result.run.label),
      result.run.modes.length > 1 && h("span.muted", result.mode),
      badge(result.status),
    );
  return [
    heading(
      idText(each.id),
      [
        h("a.tag", { href: href("cases", { suite: each.suite }) }, `suite ${each.suite}`),
        each.tags.map(tag),
      ],
      copyButton("id", each.id, "Copy id"),
      copyButton("link", new URL(caseHref(each), location.href).href, "Copy link"),
    ),
    h("nav.tabs", { "aria-label": "Backends and modes" }, results.map(tab)),
    backend &&
      backend !== run.label &&
      h("p.warning", `No run of ${backend} that is shown has this case.`),
    run !== shownRun(run.track) &&
      h("p.warning", `The run that is shown lacks this case. This is from ${runName(run)}.`),
    verdictCard(each, evidence),
    evidence.modules && h("section.card", moduleList(evidence)),
    evidence.excerpt && shardsCard(evidence.excerpt),
    group && reproCard(each, evidence, groupEvidence),
  ];
}

/** In the runs that are shown; or else in the latest other run that has it, such as a rerun. */
async function resultsOf(names) {
  const loosely = (id) => withoutSeed(id).toLowerCase();
  /** @param {Case[]} cases */
  const among = (cases) => {
    const exact = cases.filter((each) => names.includes(each.id) || names.includes(each.unseeded));
    return exact.length ? exact : cases.filter((each) => loosely(each.id) === loosely(names[1]));
  };
  let found = among((await loadTables()).flatMap((table) => table.cases));
  const runs = checkedBackends().flatMap(({ tracks }) => tracks.flatMap((track) => track.runs));
  const bySelection = new Map(
    runs
      .sort((a, b) => a.started - b.started)
      .map((run) => [`${run.label} ${run.selection} ${run.size}`, run]),
  );
  for (const run of [...bySelection.values()].reverse().slice(0, OTHER_RUNS_SEARCHED)) {
    if (!found.length) found = among((await loadCases(run)).cases);
  }
  return found;
}

/**
 * @param {Case} each
 * @param {Evidence} evidence
 */
function verdictCard(each, evidence) {
  const { run, group } = each;
  const place = placeOf(each);
  const isSmallest = group?.smallestCase === each;
  const shrunk = evidence.cause || (isSmallest && group.smallest);
  const compared = run.changes && href("compare", { old: run.changes.since, new: run.key });
  const before = each.before ? badge(outcomeOf(each.before)) : "not in the run before";
  const facts = [
    ["Before", each.before !== undefined && link(compared, before)],
    [
      "Gate",
      each.surprise &&
        h("b.failed", each.surprise === "failure" ? "fails" : `fails: ${each.surprise}`),
    ],
    ["Known as", each.expected],
    ["Fault", group?.title],
    ["Judged", each.indirect && "by its value alone, after the backend's own cast to B"],
    [
      isSmallest ? "Findings" : "In its group",
      group && [...group.findings, ...group.conditions].map((line) => h("div", line)),
    ],
    ["Shrinks to", shrunk && shrunk !== each.id && idText(shrunk)],
    [
      "Same cause",
      group?.cause.cases.length > 1 &&
        link(causeHref(group.cause, "cases"), plural(group.cause.cases.length, "case")),
    ],
    [
      "Smallest",
      group && !isSmallest && link(caseHref(group.smallestCase), idText(group.smallestCase.id)),
    ],
    [
      "Heat map",
      place?.src &&
        link(
          hrefAt(run, "maps", { op: place.op, mesh: place.mesh }),
          `${place.op} on mesh ${place.mesh}`,
        ),
    ],
    ["Run", dotted(`${run.label} ${run.version}`, `mode ${each.mode}`, moment(run.started))],
  ];
  const unsaid = each.status === "pass" ? "Judged right on every rank." : "No reason was stored.";
  return h(
    "section.card.verdict",
    h(
      "div",
      h("h2", badge(each.status)),
      h("p.message.lead", each.reason || unsaid),
      evidence.details && h("pre.message", evidence.details.join("\n")),
    ),
    factList(facts),
  );
}

/**
 * @param {Case} each
 * @param {Evidence} evidence
 * @param {Evidence} groupEvidence
 */
function reproCard(each, evidence, groupEvidence) {
  const { group } = each;
  const isSmallest = group.smallestCase === each;
  const repro = isSmallest ? group.repro : evidence.repro;
  const alone = each.run.examples && isSmallest && group.command.replace(/^to run it alone: /, "");
  return h(
    "section.card",
    h("h2", "Repro"),
    commandLine("Run this case", "run command", evidence.command),
    commandLine("To run it alone, give the check", "arguments", alone),
    commandLine("Print a script", "repro command", repro),
    !isSmallest &&
      !evidence.script &&
      h("p.small.muted", "What follows is for the smallest case of its group."),
    reproParts({ ...group, repro: "" }, evidence.script ? evidence : groupEvidence, true),
  );
}
