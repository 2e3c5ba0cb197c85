// The site's data. The summary loads first, and the rest when a view asks for it.
"use strict";

const site = { backends: [], tags: [] };
const loading = new Map();

// Each file under data/ is one call of this.
function receive(data) {
  document.currentScript.data = data;
}

function load(file, prepare = (data) => data) {
  const fetched = () =>
    new Promise((resolve, reject) => {
      const onerror = () => {
        loading.delete(file);
        reject(new Error(`Cannot load ${file}. Reload the page, or copy the site's whole folder.`));
      };
      const onload = () => (script.data ? resolve(script.data) : onerror());
      const script = document.head.appendChild(h("script", { src: file, onload, onerror }));
    });
  if (!loading.has(file)) loading.set(file, fetched().then(prepare));
  return loading.get(file);
}

// Each backend's latest run, unless the address names another.
function shownRun(backend) {
  const named = (address().params.runs ?? "").split(",");
  return backend.runs.find((run) => run.cases && named.includes(run.key)) ?? backend.runs.at(-1);
}

function runsParameter(backend, key) {
  const keyOf = (each) => (each === backend ? key : shownRun(each).key);
  const older = checkedBackends().filter((each) => keyOf(each) !== each.runs.at(-1).key);
  return older.map(keyOf).join(",");
}

const checkedBackends = () => site.backends.filter((backend) => backend.runs.length);

function selectionName({ plan, counts }) {
  const chosen = plan.level
    ? `${plan.level} level`
    : `a selection of ${number(plan.cases || tally(counts).all)}`;
  return plan.parts > 1 ? `${chosen}, part ${plan.part} of ${plan.parts}` : chosen;
}

// For each backend: its `label`, its shown `run`, and that run's `cases` and `groups`.
function loadTables() {
  const loadTable = async (backend) => {
    const run = shownRun(backend);
    return { label: backend.label, run, ...(await load(run.cases, unpack)) };
  };
  return Promise.all(checkedBackends().map(loadTable));
}

function unpack({ ids, columns, groups }) {
  const cases = ids.map((id, index) => ({ id, index }));
  for (const [name, { values, picks }] of Object.entries(columns)) {
    picks.forEach((pick, index) => (cases[index][name] = values[pick]));
  }
  return { cases, groups };
}

async function loadEvidence(each) {
  return each.evidence ? (await load(each.evidence))[each.index] : { details: [] };
}

// The latest benchmarks, as one lane for each backend and mode.
async function loadLanes() {
  const lanesOf = async ({ label, benches, measurements }) => {
    const modes = groupBy(await load(measurements), (each) => each.mode);
    const name = (mode) => (modes.size > 1 ? `${label} ${mode}` : label);
    return [...modes].map(([mode, rows]) => ({ label: name(mode), bench: benches.at(-1), rows }));
  };
  const lanes = await Promise.all(site.backends.filter((each) => each.measurements).map(lanesOf));
  return lanes.flat().map((lane, style) => ({ ...lane, style }));
}
