// Runs as a reader meets them: their names, their gates, and the menus that choose among them.
"use strict";

/** @param {Run} run */
function selectionName({ level, planned, subject, examples }) {
  if (examples) return `${subject} (${examples})`;
  return level ? `${level} level` : dotted(subject, plural(planned, "case")).join("");
}

/** @param {Track<any>} track */
function trackName(track) {
  const run = runByKey(track.headline);
  if (track.kind === "bench") return "benchmarks";
  if (run.subject) return run.examples ? selectionName(run) : run.subject;
  return run.level ? "suites" : run.suites.map(([suite]) => suite).join(", ") || "no cases";
}

/** @param {Entry} run */
function runName(run) {
  const minuteOf = ({ started }) => Math.floor(started / 60);
  const sameMinute = run.track.runs.filter((each) => minuteOf(each) === minuteOf(run));
  const own = runByKey(run.key);
  const scope =
    run.track.kind === "bench" ? `${number(run.ran)} timed` : !own.examples && selectionName(own);
  const seed = own.seed > 0 && `seed ${own.seed}`;
  const parts = [run.version, moment(run.started), run.partial || scope, seed];
  return dotted(...parts, sameMinute.length > 1 && run.key).join("");
}

/** @param {Entry[]} runs */
const runChoices = (runs) => runs.map((run) => [run.key, runName(run)]).reverse();

/** @param {Track} track */
function runMenu(track, label) {
  const run = shownRun(track);
  if (track.runs.length < 2) return h("p.run.muted", runName(run));
  const changesFor = (key) => ({
    runs: pinnedKeys(VIEWS.get(address().view).shows, runByKey(key)),
  });
  return h(
    "div.run",
    menu(label, `run-${track.headline}`, runChoices(track.runs), run.key, changesFor),
  );
}

/** @param {Run} run */
function gateBadge(run) {
  const gate = run.examples ? "check" : "gate";
  if (run.gate === 0) return h("span.badge.pass", sign("pass"), `${gate} passes`);
  if (run.gate !== 1) {
    const title = "Cases did not run, or none was judged";
    return h("span.badge.not_run", { title }, sign("not_run"), `${gate} undecided`);
  }
  const to = hrefAt(run, "cases", { ...filterFor(run), status: "unexpected" });
  return h(
    "a.badge.failed",
    { href: to },
    sign("failed"),
    `${gate} fails: ${number(run.surprises)}`,
  );
}

/**
 * The runs after a track's headline, and why each has not taken its place.
 * @param {Track} track
 */
function laterRuns(track) {
  const { runs } = track;
  const after = runs.slice(runs.indexOf(runByKey(track.headline)) + 1).reverse();
  if (!after.length || !isHeadline(shownRun(track))) return null;
  const isBench = track.kind === "bench";
  const item = (run) =>
    h(
      "li",
      link(hrefAt(run, isBench ? "speed" : "overview"), moment(run.started)),
      `: ${dotted(run.partial || selectionName(run), run.gate === 1 && !isBench && "its gate fails").join("")}`,
    );
  const count = plural(after.length, isBench ? "later benchmark run" : "later run");
  return h(
    "div.later.small",
    `${count}, not shown here`,
    h(
      "ul",
      after.slice(0, 3).map(item),
      after.length > 3 && h("li", link(href("trends"), "All runs")),
    ),
  );
}

/** What the reader should know of the runs of some kinds that are shown. */
function runNotices(kinds) {
  const shown = [...site.shown.values()].filter((run) => kinds.includes(run.track.kind));
  const latest = link(hrefWith({ runs: null }), "Go to the latest whole runs.");
  const chosen = (run) => {
    const { runs, headline, kind } = run.track;
    const isEarlier = runs.indexOf(run) < runs.indexOf(runByKey(headline));
    const which = `${isEarlier ? "an earlier" : "a later"} ${kind === "bench" ? "benchmark " : ""}run`;
    const lack = run.table ? "" : "Only its counts were kept. ";
    return `Showing ${which} of ${run.label}: ${runName(run)}. ${lack}`;
  };
  const lines = shown.filter((run) => !isHeadline(run)).map(chosen);
  const lost = namedKeys().filter((key) => !site.entries.has(key));
  if (lost.length && kinds.length)
    lines.push(`This site has no run ${lost.join(" or ")}, so it shows the latest in its place. `);
  return lines.length > 0 && h("p.warning", lines, latest);
}
