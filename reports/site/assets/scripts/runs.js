// The site's runs, and which of them are shown: on each track its headline, unless a link names another.
"use strict";

const site = {
  /** @type {Backend[]} */
  backends: [],
  /** @type {Map<string, Entry>} */
  entries: new Map(),
  /** @type {Map<string, string>} */
  tags: new Map(),
  /** @type {Map<Track, Entry>} */
  shown: new Map(),
};

async function loadSite() {
  const summary = await loadPiece(document.body.dataset.site, "data");
  if (site.backends === summary.backends) return;
  site.backends = summary.backends;
  site.tags = new Map(summary.tags);
  for (const { label, tracks, benches } of site.backends) {
    for (const track of benches ? [...tracks, benches] : tracks) {
      track.kind = track === benches ? "bench" : "run";
      for (const run of track.runs) site.entries.set(run.key, Object.assign(run, { label, track }));
    }
  }
}

const namedKeys = () => (address().params.runs ?? "").split(",").filter(Boolean);

function chooseRuns() {
  const headlines = [...site.entries.values()].filter(isHeadline);
  const named = namedKeys().flatMap((key) => site.entries.get(key) ?? []);
  site.shown = new Map([...headlines, ...named].map((run) => [run.track, run]));
}

/** @type {<E extends Entry>(track: Track<E>) => E} */
const shownRun = (track) => /** @type {any} */ (site.shown.get(track));
/** @param {Entry} run */
const isHeadline = (run) => run.key === run.track.headline;
const runByKey = (key) => /** @type {Run | undefined} */ (site.entries.get(key));
const checkedBackends = () => site.backends.filter((backend) => backend.tracks.length);

/**
 * For a link: the keys of the shown runs of some kinds, and of those that the reader has chosen.
 * @param {string[]} kinds
 * @param {Entry} [chosen] in place of the one that its track shows
 */
function pinnedKeys(kinds = [], chosen = undefined) {
  return [...site.shown.values()]
    .map((run) => (run.track === chosen?.track ? chosen : run))
    .filter((run) => kinds.includes(run.track.kind) || !isHeadline(run))
    .map((run) => run.key)
    .join(",");
}

/** @param {Entry} run */
const hrefAt = (run, view, params = {}) =>
  href(view, { ...params, runs: pinnedKeys(VIEWS.get(view).shows, run) });

/**
 * The filters that leave the cases of one run.
 * @param {Run} run
 */
function filterFor({ label, key }) {
  const { tracks } = site.backends.find((backend) => backend.label === label);
  return { backend: label, of: tracks.length > 1 ? key : null };
}
