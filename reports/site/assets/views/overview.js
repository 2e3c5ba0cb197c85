// The first screen: the backends, the share that passes in each suite, and what changed.
"use strict";

function overviewView() {
  const backends = checkedBackends();
  const total = sum(backends.flatMap(({ tracks }) => tracks.map((track) => shownRun(track).size)));
  const subtitle = dotted(
    plural(site.backends.length, "backend"),
    total > 0 && `${plural(total, "case")}, each mode counted`,
  );
  return [
    heading("Overview", subtitle, linkButton()),
    site.backends.length
      ? h("div.backends", site.backends.map(backendCard))
      : nothing("This site has no runs."),
    furtherRuns(backends),
    total > 0 && suitesCard(backends),
    runNotes(backends),
  ];
}

/**
 * The track that a backend's card tells of. A saved check is too little to stand for a backend.
 * @param {Backend} backend
 */
const mainTrack = ({ tracks }) => tracks.find((track) => !shownRun(track).examples);

/** @param {Backend} backend */
function backendCard(backend) {
  const { label, tracks, benches } = backend;
  const run = mainTrack(backend) && shownRun(mainTrack(backend));
  const checks = tracks.map(shownRun);
  const bench = benches && shownRun(benches);
  const { version, device } = run ?? checks[0] ?? bench;
  return h(
    "section.card.backend",
    { "aria-label": label },
    h(
      "div.spread",
      h("h2", label, h("span.muted", dotted(!run && version, device === "cpu" && device))),
      run && gateBadge(run),
    ),
    run && runFacts(run),
    !run &&
      checks.length > 0 && [
        h("p.run.muted", plural(checks.length, "saved check")),
        shares(tally(checks.flatMap((check) => check.counts)), { backend: label }),
      ],
    bench && [
      h(
        "p.small.muted",
        dotted(
          link(href("speed"), `${plural(bench.ran, "benchmark")} timed`),
          bench.partial,
          (!run || dayOf(bench) !== dayOf(run)) && moment(bench.started),
        ),
      ),
      laterRuns(benches),
    ],
  );
}

const dayOf = (run) => Math.floor(run.started / DAY);

/** @param {Run} run */
function runFacts(run) {
  const got = run.planned > run.ran ? `: ${number(run.ran)} of ${plural(run.planned, "case")}` : "";
  return [
    runMenu(run.track, `Run of ${run.label}`),
    !run.complete && h("p.warning", `Incomplete run${got}`),
    shares(tally(run.counts), filterFor(run)),
    h("div.changes", changeFacts(run)),
    laterRuns(run.track),
  ];
}

function shares(sums, filter) {
  const supported = supportedCount(sums);
  const share = (whole, words) =>
    h("p.share", h("b", percent(sums.pass, whole)), h("span.muted", ` of ${words} pass`));
  const count = (kind) => h("li", countLink(kind, sums, filter, ` ${KINDS[kind].words}`));
  return [
    h(
      "div.shares",
      sums.unsupported > 0 &&
        supported > 0 &&
        share(supported, plural(supported, "supported case")),
      share(sums.all, `${sums.unsupported ? "all " : ""}${plural(sums.all, "case")}`),
    ),
    bar(sums),
    h("ul.counts", kindsIn(sums).map(count)),
  ];
}

function countLink(kind, sums, filter, words = "") {
  const to =
    kind === "failed" ? href("failures", filter) : href("cases", { ...filter, status: kind });
  const where = [filter.backend, filter.suite].filter(Boolean).join(" ");
  const label = `${number(sums[kind])} ${KINDS[kind].words} in ${where}`;
  return h(
    `a.count.${kind}`,
    { href: to, "aria-label": label },
    sign(kind),
    number(sums[kind]),
    words,
  );
}

/** @param {Run} run */
function changeLinks({ changes, key }) {
  const to = href("compare", { old: changes.since, new: key });
  const fact = (look, count, text) => count > 0 && h(`a.${look}`, { href: to }, text);
  const facts = dotted(
    fact("failed", changes.regressions, `▼ ${plural(changes.regressions, "regression")}`),
    fact("pass", changes.fixes, `▲ ${plural(changes.fixes, "fix", "fixes")}`),
    fact("other", changes.others, plural(changes.others, "other change")),
  );
  return facts.length
    ? facts
    : h("a.other", { href: to }, changes.same ? "No change" : "No case in common");
}

/** @param {Run} run */
function changeFacts(run) {
  const { changes } = run;
  if (!changes) return h("p.muted", "No earlier run to compare with.");
  const before = runByKey(changes.since);
  const added = (count, text, status) =>
    count > 0 &&
    h(
      "a.other",
      { href: href("cases", { ...filterFor(run), change: "new", status }) },
      `${number(count)} ${text}`,
    );
  const scope = dotted(
    `${plural(run.ran - changes.added, "case")} in common`,
    added(changes.added, "new"),
    added(changes.added_failures, "of those fail", "failed"),
    changes.dropped > 0 && `${number(changes.dropped)} left out`,
  );
  const version = before.version === run.version ? "" : ` (${before.version})`;
  return [
    h("p", h("b", changeLinks(run)), h("span.muted", ` since ${moment(before.started)}${version}`)),
    (changes.added > 0 || changes.dropped > 0) && h("p.muted", scope),
  ];
}

/**
 * Saved checks, and the suites that ran apart from those of a backend's card. Failures come first.
 * @param {Backend[]} backends
 */
function furtherRuns(backends) {
  const runs = backends
    .flatMap((backend) => backend.tracks.filter((track) => track !== mainTrack(backend)))
    .map(shownRun)
    .sort((a, b) => Number(b.gate === 1) - Number(a.gate === 1));
  /** @param {Run} run */
  const cells = (run) => {
    const sums = tally(run.counts);
    return [
      [
        link(
          href("cases", filterFor(run)),
          run.examples ? idText(run.subject) : trackName(run.track),
        ),
        h("p.small.muted", dotted(run.label, run.examples)),
      ],
      gateBadge(run),
      h(
        "div.counts",
        kindsIn(sums).map((kind) => countLink(kind, sums, filterFor(run), ` ${KINDS[kind].words}`)),
      ),
      run.changes ? changeLinks(run) : NONE,
      [runMenu(run.track, `Run of ${trackName(run.track)} on ${run.label}`), laterRuns(run.track)],
    ];
  };
  const titles = ["Check or suite", "Verdict", "Cases", "Changes", "Run"];
  const draw = (some) =>
    h("div.card.flush.figures", table("Checks and further suites", titles, some.map(cells)));
  return runs.length > 0 && paged("further runs", runs, 10, draw);
}

/** @param {Backend[]} backends */
function runNotes(backends) {
  const note = (run) => {
    const lines = [
      ...(run.modes.length > 1 ? [`modes ${run.modes.join(", ")}`] : []),
      ...run.notes,
    ];
    return (
      lines.length > 0 && h("li", h("b", dotted(run.label, run.subject)), `: ${lines.join("; ")}`)
    );
  };
  const notes = backends
    .flatMap(({ tracks }) => tracks.map(shownRun))
    .map(note)
    .filter(Boolean);
  return notes.length > 0 && h("ul.notes", notes);
}
