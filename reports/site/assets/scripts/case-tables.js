// The cases of a run, put together from the pieces that cases.py has cut them into.
"use strict";

/** @type {(run: Run) => Promise<CaseTable>} */
const loadCases = (run) =>
  cached(`cases of ${run.key}`, async () => {
    if (!run.table) return { cases: [], causes: [] };
    const stored = await loadPiece(run.table);
    const groups = (await loadPiece(stored.groups)).map((group) => ({ ...group }));
    const byName = new Map(groups.map((group) => [group.name, group]));
    const blocks = stored.blocks.map((block) => loadBlock(block, run, byName));
    const cases = (await Promise.all(blocks)).flat();
    return { cases, causes: causesOf(groups, cases) };
  });

/** @returns {Promise<Case[]>} */
async function loadBlock(block, run, groups) {
  const [listing, outcomes] = await Promise.all([
    loadPiece(block.listing),
    loadPiece(block.outcomes),
  ]);
  return listing.ids.map((unseeded, number) => {
    const cell = ({ values, picks }) => values[picks[number]];
    return {
      id: cell(outcomes.seeded) ? `${unseeded}/seed=${run.seed}` : unseeded,
      unseeded,
      mode: block.mode,
      suite: cell(listing.columns.suite),
      tags: cell(listing.columns.tags),
      status: cell(outcomes.status),
      indirect: cell(outcomes.indirect),
      reason: cell(outcomes.reason),
      symptom: cell(outcomes.symptom),
      expected: cell(outcomes.expected),
      surprise: cell(outcomes.surprise),
      group: groups.get(cell(outcomes.group)),
      run,
      block,
      number,
    };
  });
}

/** @returns {Promise<BackendTable[]>} */
function loadTables() {
  /** @param {Backend} backend */
  const loadTable = async ({ label, tracks }) => {
    const runs = tracks.map(shownRun);
    const own = await Promise.all(runs.map(loadCases));
    return {
      label,
      runs,
      modes: distinct(runs.flatMap((run) => run.modes)),
      cases: own.flatMap((table) => table.cases),
      causes: own.flatMap((table) => table.causes),
    };
  };
  return Promise.all(checkedBackends().map(loadTable));
}

/** @param {Case[]} cases */
const versionsOf = (cases) => distinct(cases.map((each) => each.run.version)).join(", ");

/** @type {(each: Case) => Promise<Evidence>} */
const loadEvidence = async ({ block, number }) => {
  const [, piece] = block.evidence.findLast(([start]) => start <= number) ?? [];
  return (piece && (await loadPiece(piece))[number]) ?? {};
};

/** @param {Case} each */
const caseHref = ({ id, mode, run }) =>
  hrefAt(run, "case", { id, backend: run.label, mode, of: run.examples && run.key });
