// Any two runs: the faults that were mended or are new, and every case that changed.
"use strict";

// For each kind of change: a section's title, its look, and how the summary counts its causes.
const SECTIONS = {
  broken: { title: "New faults", look: "failed", says: ["is new", "are new"] },
  spread: {
    title: "Faults in more cases than before",
    look: "failed",
    says: ["has spread", "have spread"],
  },
  mended: { title: "Mended faults", look: "pass", says: ["is mended", "are mended"] },
  partlyMended: {
    title: "Partly mended faults",
    look: "pass",
    says: ["is partly mended", "are partly mended"],
  },
  other: { title: "Cases that fail in another way" },
  lost: { title: "No longer supported, or passing only indirectly", look: "failed" },
  gained: { title: "Now supported, or passing directly", look: "pass" },
  addedFailing: { title: "Failures of cases that the first run lacks", look: "failed" },
  added: { title: "Other cases that the first run lacks" },
  dropped: { title: "Cases that the second run lacks" },
};

/** @param {Params} params */
async function compareView(params) {
  const all = [...site.entries.values()].filter((run) => run.table);
  const named = (key) => all.find((run) => run.key === key);
  const shown = [...site.shown.values()].filter((run) => run.table);
  const latest =
    named(params.new) ?? shown.find((run) => defaultBase(run, run.track.runs)) ?? shown[0];
  const comparable = all.filter((run) => run.track.kind === latest?.track.kind);
  const old =
    comparable.find((run) => run.key === params.old) ??
    (latest &&
      (defaultBase(latest, latest.track.runs) ?? defaultBase(latest, comparable) ?? latest));
  if (all.length < 2)
    return [
      heading("Compare"),
      nothing("A comparison needs two runs. Each report adds its runs to those that the site has."),
    ];
  const lost = [params.old, params.new].filter((key) => key && !named(key));
  const side = (label, name, runs, run) => {
    const tracks = [...groupBy(runs, (each) => each.track)];
    const choices = tracks.map(([track, own]) => ({
      title: `${own[0].label}: ${trackName(track)}`,
      choices: runChoices(own).map(([key, text]) => [key, `${own[0].label} ${text}`]),
    }));
    return menu(label, name, choices, run.key);
  };
  const chosen = JSON.stringify(lost.length ? {} : { old: old.key, new: latest.key });
  const partial = distinct([old, latest]).filter((run) => run.partial);
  return [
    heading("Compare", "What changes from the first run to the second, whichever ran earlier."),
    h(
      "div.sides",
      { "data-chosen": chosen },
      side("First run", "old", comparable, old),
      h("a.swap", { href: hrefWith({ old: latest.key, new: old.key }) }, "⇄ Swap"),
      side("Second run", "new", all, latest),
    ),
    lost.length > 0 &&
      h(
        "p.warning",
        `This site keeps no results of run ${lost.join(" or ")}, so it shows another.`,
      ),
    partial.map((run) =>
      h("p.warning", `The ${run === old ? "first" : "second"} run is not whole: ${run.partial}.`),
    ),
    await (latest.track.kind === "bench"
      ? benchComparison(old, latest)
      : caseComparison(runByKey(old.key), runByKey(latest.key), params)),
  ];
}

/**
 * The run that the overview compares it with, or else the nearest, and a whole one if possible.
 * @param {Entry} run
 * @param {Entry[]} runs
 */
function defaultBase(run, runs) {
  const others = runs.filter((each) => each.table && each !== run);
  const merit = (each) =>
    4 * Number(each.key === runByKey(run.key).changes?.since) +
    2 * Number(!each.partial) +
    Number(runs.indexOf(each) < runs.indexOf(run));
  return largest(others.reverse(), merit);
}

/**
 * Runs that have no mode in common, as those of two backends, are compared in one mode each.
 * @param {Run} old
 * @param {Run} latest
 */
async function caseComparison(old, latest, params) {
  const byMode = old.modes.some((mode) => latest.modes.includes(mode));
  const side = async (run, name, label) => {
    const { cases } = await loadCases(run);
    if (byMode) return { cases };
    const modes = groupBy(cases, (each) => each.mode);
    const mode = pick(
      params[name],
      run.modes,
      largest(run.modes, (each) => modes.get(each).length),
    );
    return { cases: modes.get(mode) ?? [], menu: menu(label, name, run.modes, mode) };
  };
  const sides = await Promise.all([
    side(old, "oldMode", "Mode of the first"),
    side(latest, "newMode", "Mode of the second"),
  ]);
  const pairs = pairCases(sides[0].cases, sides[1].cases, byMode);
  const bundles = groupBy(changesByCause(pairs), (bundle) => bundle.section);
  return [
    !byMode &&
      h(
        "div.controls",
        sides.map((each) => each.menu),
      ),
    comparisonSummary(pairs, bundles),
    old.label !== latest.label &&
      h(
        "p.small.muted",
        `Here “new” means that only ${latest.label} has the fault, and “mended” that only ${old.label} has it.`,
      ),
    old.seed !== latest.seed &&
      h("p.small.muted", "The runs have different seeds, so a change may come from the data."),
    Object.keys(SECTIONS)
      .filter((name) => bundles.has(name))
      .map((name) => changeSection(name, bundles.get(name))),
  ];
}

function comparisonSummary(pairs, bundles) {
  const kinds = groupBy(pairs, kindOfChange);
  const count = (kind) => kinds.get(kind)?.length ?? 0;
  const shared = pairs.length - count("new") - count("dropped");
  const faults = ["mended", "partlyMended", "broken", "spread"]
    .filter((name) => bundles.has(name))
    .map((name) => {
      const [{ look, says }, n] = [SECTIONS[name], bundles.get(name).length];
      return h(`span.${look}`, `${plural(n, "fault")} ${says[Number(n > 1)]}`);
    });
  const otherwise =
    shared === count("same") ? "No shared case has changed" : "No fault is new or mended";
  return h(
    "section.card.outcome-summary",
    h(
      "h2",
      faults.length ? dotted(...faults) : shared ? otherwise : "The runs have no case in common",
    ),
    h(
      "p.muted",
      dotted(
        `${plural(shared, "case")} in common`,
        plural(count("regression"), "regression"),
        plural(count("fix"), "fix", "fixes"),
        count("other") > 0 && plural(count("other"), "other change"),
        count("new") > 0 && `${number(count("new"))} only in the second run`,
        count("dropped") > 0 && `${number(count("dropped"))} only in the first`,
      ),
    ),
  );
}

function changeSection(name, bundles) {
  const { title } = SECTIONS[name];
  // What one run lacks says little of the other, so its causes would only be in the way.
  const merged =
    name === "dropped" ? [{ changes: bundles.flatMap((bundle) => bundle.changes) }] : bundles;
  merged.sort((a, b) => b.changes.length - a.changes.length);
  const item = (bundle) => changeItem(bundle, `${name} ${merged.indexOf(bundle)}`);
  return h(
    "section",
    { "aria-label": title },
    sectionTitle(title, plural(sum(merged.map((bundle) => bundle.changes.length)), "case")),
    paged(name, merged, 15, (some) => h("ul.card.flush.causes.changed", some.map(item))),
  );
}

/** @param {{ cause?: Cause, changes: Change[], unchanged?: number, unmatched?: number }} bundle */
function changeItem({ cause, changes, unchanged, unmatched }, name) {
  const step = ({ was, now }) => [was, now].filter(Boolean).map(outcomeOf).join(" → ");
  const steps = [...groupBy(changes, step)].map(
    ([text, alike]) => `${number(alike.length)} ${text}`,
  );
  const { was, now } = changes[0];
  const isShared = was && now;
  const refusal = isShared && [was, now].find((each) => each.status === "unsupported");
  const row = (change) => {
    const each = change.now ?? change.was;
    return h(
      "li",
      link(caseHref(each), idText(each.id)),
      each.run.modes.length > 1 && h("span.tag", each.mode),
      h("span.small.muted", step(change)),
      change.was?.group && change.now && h("a.small", { href: caseHref(change.was) }, "as it was"),
    );
  };
  const list = () =>
    paged(`cases of ${name}`, changes, 50, (some) => h("ul.changed-cases", some.map(row)));
  return h(
    "li",
    h(
      "div.about",
      cause
        ? h("h3.clamped", link(causeHref(cause), causeName(cause)))
        : refusal && h("h3.clamped.message", refusal.reason),
      h(
        "p.small.muted",
        dotted(
          ...steps,
          isShared &&
            unchanged > 0 &&
            !(was.group && now.group) &&
            `${number(unchanged)} more fail in both runs`,
          isShared && unmatched > 0 && `${number(unmatched)} more of its cases are in only one run`,
        ),
      ),
      folded(name, plural(changes.length, "case"), list, changes.length <= 3),
    ),
  );
}
