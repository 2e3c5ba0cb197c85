// Two benchmark runs: each time against the other, the worst slowdown first.
"use strict";

/**
 * @param {Entry} old
 * @param {Entry} latest
 */
async function benchComparison(old, latest) {
  const [before, after] = await Promise.all([old, latest].map(loadMeasurements));
  const byId = groupBy(before, (row) => row.id);
  const pairs = after.flatMap((now) => {
    const alike = byId.get(now.id) ?? [];
    const was =
      alike.find((row) => row.mode === now.mode) ?? (old.label !== latest.label && alike[0]);
    return was && (was.median || now.median) ? [{ was, now }] : [];
  });
  // One that has lost its time is worse than any that has one.
  const slowdown = ({ was, now }) =>
    was.median ? (now.median ?? Number.MAX_VALUE) / was.median : 0;
  pairs.sort((a, b) => Math.sign(slowdown(b) - slowdown(a)) || 0);
  const hasModes = distinct(after.map((row) => row.mode)).length > 1;
  const time = (row) => (row.median ? duration(row.median) : badge(row.status));
  const cells = ({ was, now }) => [
    [
      link(timelineHref({ ...now, label: latest.label }), idText(now.id)),
      hasModes && h("span.tag", now.mode),
    ],
    time(was),
    time(now),
    was.median && now.median ? speedChange(now.median / was.median) : NONE,
  ];
  const ratios = pairs.filter(({ was, now }) => was.median && now.median).map(slowdown);
  const count = (test) => number(ratios.filter(test).length);
  const summary = `${plural(ratios.length, "benchmark")} timed in both`;
  const moved = `${count((each) => each >= NOTABLE_RATIO)} slower and ${count((each) => each <= 1 / NOTABLE_RATIO)} faster, by ${times(NOTABLE_RATIO)} or more`;
  const draw = (some) =>
    h(
      "div.card.flush.figures",
      table("Times", ["Benchmark", ">First run", ">Second run", ">Change"], some.map(cells)),
    );
  return [
    h("section.card.outcome-summary", h("h2", summary), h("p.muted", moved)),
    pairs.length > 0 && paged("times", pairs, 50, draw),
  ];
}
