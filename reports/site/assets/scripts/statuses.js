// How statuses are counted and drawn. Each kind has a sign and a texture as well as a colour.
"use strict";

const KINDS = {
  pass: { sign: "✓", words: "pass" },
  failed: { sign: "✕", words: "failed" },
  unsupported: { sign: "–", words: "unsupported" },
  not_run: { sign: "?", words: "not run" },
};

// A status that a later release adds counts as a failure, as it does in the gate.
const kindOf = (status) => (Object.hasOwn(KINDS, status) ? status : "failed");

// From pairs of a status and a count.
function tally(counts) {
  const sums = { pass: 0, failed: 0, unsupported: 0, not_run: 0, all: 0 };
  for (const [status, count] of counts) {
    sums[kindOf(status)] += count;
    sums.all += count;
  }
  return sums;
}

function tallyOf(cases) {
  const alike = [...groupBy(cases, (each) => each.status)];
  return tally(alike.map(([status, all]) => [status, all.length]));
}

/** A backend may refuse most cases, and yet be right on nearly all that it takes. */
const supportedCount = (sums) => sums.pass + sums.failed;
const kindsIn = (sums) => Object.keys(KINDS).filter((kind) => sums[kind]);
const tallyText = (sums) =>
  kindsIn(sums)
    .map((kind) => `${number(sums[kind])} ${KINDS[kind].words}`)
    .join(", ");
const sign = (kind) => h(`span.sign.${kind}`, { "aria-hidden": "true" }, KINDS[kind].sign);
const badge = (status) => h(`span.badge.${kindOf(status)}`, sign(kindOf(status)), status);

function bar(sums) {
  const parts = kindsIn(sums).map((kind) => h(`span.${kind}`, { style: { flexGrow: sums[kind] } }));
  return h(
    "span.bar",
    { role: "img", "aria-label": tallyText(sums), title: tallyText(sums) },
    parts,
  );
}

// The look of a heat map's cell. One failure is enough to make it a failed one.
function statusCell(sums) {
  if (sums.failed)
    return { look: sums.failed * 2 >= sums.all ? "failed" : "some-failed", text: "✕" };
  if (sums.not_run) return { look: "not_run", text: "?" };
  if (!sums.unsupported) return { look: "pass", text: "✓" };
  return sums.pass ? { look: "mixed", text: "◐" } : { look: "unsupported", text: "–" };
}

const STATUS_LEGEND = [
  ["pass", "✓", "all pass"],
  ["mixed", "◐", "some pass, some unsupported"],
  ["unsupported", "–", "unsupported"],
  ["some-failed", "✕", "under half fail"],
  ["failed", "✕", "half or more fail"],
  ["not_run", "?", "not run"],
  ["absent", "", "no case"],
];
