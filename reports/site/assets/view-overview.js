// The first screen: the backends, the share that passes in each suite, and what changed.
"use strict";

function overviewView() {
  const backends = checkedBackends();
  const total = backends.reduce((sum, backend) => sum + tally(shownRun(backend).counts).all, 0);
  const subtitle = dotted(
    plural(site.backends.length, "backend"),
    total > 0 && `${plural(total, "case")}, each mode counted`,
    total > 0 && "an unsupported case is never a pass",
  );
  return [
    heading("Overview", subtitle),
    h("div.backends", site.backends.map(backendCard)),
    total > 0 && suitesCard(backends),
    caveatsCard(backends),
  ];
}

function backendCard(backend) {
  const [run, bench] = [shownRun(backend), backend.benches.at(-1)];
  const { version, device } = run ?? bench;
  return h(
    "section.card.backend",
    { "aria-label": backend.label },
    h(
      "div.spread",
      h("h2", backend.label, h("span.muted", dotted(version, device === "cpu" && device))),
      run && gateBadge(backend, run),
    ),
    run ? runFacts(backend, run) : h("p.muted", "Benchmarks only."),
    bench &&
      h(
        "p.small.muted",
        dotted(
          link(href("speed"), `${plural(bench.timed, "benchmark")} timed`),
          moment(bench.started),
        ),
      ),
  );
}

function gateBadge(backend, run) {
  if (run.gate === 0)
    return h(
      "span.badge.pass",
      { title: "Every case did what its expectations say" },
      sign("pass"),
      "gate passes",
    );
  if (run.gate !== 1)
    return h(
      "span.badge.not_run",
      { title: "Cases did not run, or none was judged" },
      sign("not_run"),
      "gate undecided",
    );
  const to = href("cases", { backend: backend.label, status: "unexpected" });
  return h("a.badge.failed", { href: to }, sign("failed"), `gate fails: ${number(run.surprises)}`);
}

function runFacts(backend, run) {
  const sums = tally(run.counts);
  const count = (kind) =>
    h("li", countLink(kind, sums, { backend: backend.label }, ` ${KINDS[kind].words}`));
  const planned =
    run.plan.cases > sums.all ? `: ${number(sums.all)} of ${plural(run.plan.cases, "case")}` : "";
  return [
    runLine(backend, run),
    !run.complete && h("p.warning", `Incomplete run${planned}`),
    h(
      "p.share",
      h("b", percent(sums.pass, sums.all)),
      h("span.muted", ` of ${plural(sums.all, "case")} pass`),
    ),
    bar(sums),
    h("ul.counts", kindsIn(sums).map(count)),
    h("div.changes", changeFacts(backend, run)),
  ];
}

function countLink(kind, sums, params, words = "") {
  const to =
    kind === "failed" ? href("failures", params) : href("cases", { ...params, status: kind });
  const label = `${number(sums[kind])} ${KINDS[kind].words} in ${Object.values(params).join(" ")}`;
  return h(
    `a.count.${kind}`,
    { href: to, "aria-label": label },
    sign(kind),
    number(sums[kind]),
    words,
  );
}

function runLine(backend, run) {
  const name = (each) => `${moment(each.started)} · ${selectionName(each)}`;
  const kept = backend.runs.filter((each) => each.cases).reverse();
  if (kept.length < 2) return h("p.run.muted", name(run));
  const choices = kept.map((each) => [each.key, name(each)]);
  const changesFor = (key) => ({ runs: runsParameter(backend, key) });
  return h(
    "div.run",
    menu(`Run of ${backend.label}`, `run-${kept[0].key}`, choices, run.key, changesFor),
  );
}

function changeFacts(backend, run) {
  const { changes } = run;
  if (!changes) {
    return h(
      "p.muted",
      run === backend.runs[0]
        ? "No earlier run to compare with."
        : "No earlier run has any of these cases.",
    );
  }
  const before = backend.runs.find((each) => each.key === changes.since);
  const common = changes.same + changes.regression + changes.fix + changes.other;
  const fact = (look, count, text, params) =>
    count > 0 &&
    h(`a.${look}`, { href: href("cases", { backend: backend.label, ...params }) }, text);
  const facts = dotted(
    fact("failed", changes.regression, `▼ ${plural(changes.regression, "regression")}`, {
      change: "regression",
    }),
    fact("pass", changes.fix, `▲ ${plural(changes.fix, "fix", "fixes")}`, { change: "fix" }),
    fact("other", changes.other, plural(changes.other, "other change"), { change: "other" }),
  );
  const scope = dotted(
    `${plural(common, "case")} in common`,
    fact("other", changes.new, `${number(changes.new)} new`, { change: "new" }),
    fact("other", changes.newFailures, `${number(changes.newFailures)} of those fail`, {
      change: "new",
      status: "failed",
    }),
    changes.dropped > 0 && `${number(changes.dropped)} left out`,
  );
  const version = before.version === run.version ? "" : ` (${before.version})`;
  return [
    h(
      "p",
      h("b", facts.length ? facts : common ? "No change" : "Nothing to compare"),
      h("span.muted", ` since ${moment(before.started)}${version}`),
    ),
    (changes.new > 0 || changes.dropped > 0) && h("p.muted", scope),
  ];
}

function suitesCard(backends) {
  const suitesOf = backends.map((backend) => new Map(shownRun(backend).suites));
  const suites = distinct(suitesOf.flatMap((each) => [...each.keys()])).sort(naturally);
  const cells = (suite, backend, counts) => {
    const owner = h("td.owner", backend.label);
    if (!counts) return [owner, h("td.first.muted", { colspan: 4 }, "not in this run")];
    const sums = tally(counts);
    const count = (kind) =>
      sums[kind] ? countLink(kind, sums, { backend: backend.label, suite }) : h("span.muted", "0");
    return [
      owner,
      h("td.first.number", h("b", percent(sums.pass, sums.all))),
      h("td.bars", bar(sums)),
      ["failed", "unsupported"].map((kind) => h(`td.number.of-${kind}`, count(kind))),
    ];
  };
  const row = (suite) =>
    h(
      "tr",
      h("th", { scope: "row" }, link(href("cases", { suite }), suite)),
      backends.map((backend, i) => cells(suite, backend, suitesOf[i].get(suite))),
    );
  const titles = () => [
    h("th.first.number", { scope: "col" }, "pass"),
    h("td.bars"),
    ["failed", "unsupported"].map((kind) => h(`th.number.of-${kind}`, { scope: "col" }, kind)),
  ];
  const head = h(
    "thead",
    h(
      "tr",
      h("th.name", { rowspan: 2, scope: "col" }, "Suite"),
      backends.map(({ label }) => h("th.first.name", { colspan: 4, scope: "colgroup" }, label)),
    ),
    h("tr", backends.map(titles)),
  );
  return h(
    "section.card.flush",
    scroller("Suites", h("table.list.suites", head, h("tbody", suites.map(row)))),
  );
}

function caveatsCard(backends) {
  const notes = backends.flatMap((backend) => {
    const { caveats, modes, plan } = shownRun(backend);
    const sampled = Object.entries(plan.sampled).map(
      ([mode, { one_in }]) => `${mode} ran on a sample of 1 case in ${one_in}`,
    );
    const lines = [
      ...(modes.length > 1 ? [`modes ${modes.join(", ")}`] : []),
      ...sampled,
      ...caveats,
    ];
    return lines.length ? [h("li", h("b", backend.label), `: ${lines.join("; ")}`)] : [];
  });
  return notes.length > 0 && h("ul.notes", notes);
}
