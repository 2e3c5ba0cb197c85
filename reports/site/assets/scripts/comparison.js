// Comparing the cases of two runs, by the rules of `sbpcheck diff`, and sorting the changes by cause.
"use strict";

/** @typedef {{ was?: Case, now?: Case }} Change */

/** @param {Case} each */
const outcomeOf = (each) => (each.indirect && each.status === "pass" ? "indirect" : each.status);
/** A direct pass beats an indirect one, that beats a refusal, and that beats any failure. */
const meritOf = (each) => ["unsupported", "indirect", "pass"].indexOf(outcomeOf(each));

/**
 * Each case of either run with its match in the other. One that did not run counts as absent.
 * @param {Case[]} old
 * @param {Case[]} latest
 * @returns {Change[]}
 */
function pairCases(old, latest, byMode = true) {
  const ran = (each) => each.status !== "not_run";
  const keyOf = (each) => (byMode ? `${each.mode} ${each.unseeded}` : each.unseeded);
  const before = new Map(old.filter(ran).map((each) => [keyOf(each), each]));
  const pairs = latest.filter(ran).map((now) => {
    const was = before.get(keyOf(now));
    before.delete(keyOf(now));
    return { was, now };
  });
  return [...pairs, ...[...before.values()].map((was) => ({ was }))];
}

/** @param {Change} change */
function kindOfChange({ was, now }) {
  if (!was || !now) return now ? "new" : "dropped";
  if (outcomeOf(was) === outcomeOf(now)) return "same";
  return ["regression", "other", "fix"][Math.sign(meritOf(now) - meritOf(was)) + 1];
}

/**
 * Gives each changed case of these runs its `before`.
 * @param {Run[]} runs
 */
function markChanges(runs) {
  /** @param {Run} run */
  const mark = async (run) => {
    const [old, latest] = await Promise.all([runByKey(run.changes.since), run].map(loadCases));
    for (const pair of old.cases.length ? pairCases(old.cases, latest.cases) : []) {
      if (pair.now && kindOfChange(pair) !== "same") pair.now.before = pair.was ?? null;
    }
  };
  const changed = runs.filter(({ changes, ran }) => changes && changes.same < ran);
  return Promise.all(changed.map((run) => cached(`changes of ${run.key}`, () => mark(run))));
}

/**
 * The changes that go together. Those with a `cause` began or ceased to fail for that reason.
 * @param {Change[]} pairs
 * @returns {{ section: string, cause?: Cause, changes: Change[], unchanged: number, unmatched: number }[]}
 */
function changesByCause(pairs) {
  const failing = (side) =>
    groupBy(
      pairs.filter((pair) => pair[side]?.group),
      (pair) => pair[side].group.cause,
    );
  const members = new Map([...failing("was"), ...failing("now")]);
  const changed = pairs.filter((pair) => kindOfChange(pair) !== "same");
  return [...groupBy(changed, kindOfChange)].flatMap(([kind, alike]) => {
    const side = kind === "fix" || kind === "dropped" ? "was" : "now";
    const bundleOf = (pair) =>
      pair[side].group?.cause ?? (pair.was && pair.now ? supportChange(pair) : "");
    return [...groupBy(alike, bundleOf).values()].map((changes) => {
      const cause = changes[0][side].group?.cause;
      const all = members.get(cause) ?? [];
      const unchanged = all.filter(failsAlike).length;
      const unmatched = all.filter(({ was, now }) => !was || !now).length;
      return { section: sectionOf(kind, cause, unchanged), cause, changes, unchanged, unmatched };
    });
  });
}

/**
 * Whether a case fails in both runs, for all that can be told, for the same reason.
 * @param {Change} change
 */
function failsAlike({ was, now }) {
  if (!(was?.group && now?.group)) return false;
  const [old, latest] = [was.group.cause.name, now.group.cause.name];
  return old && latest ? old === latest : was.status === now.status;
}

/** @param {Change} change */
function supportChange({ was, now }) {
  const refused = was.status === "unsupported" ? was : now;
  return `${outcomeOf(was)} ${outcomeOf(now)} ${refused.symptom || refused.reason}`;
}

function sectionOf(kind, cause, unchanged) {
  if (kind === "fix") return cause ? (unchanged ? "partlyMended" : "mended") : "gained";
  if (kind === "regression") return cause ? (unchanged ? "spread" : "broken") : "lost";
  if (kind === "new") return cause ? "addedFailing" : "added";
  return kind;
}
