// Which cases a search and the filters of the address select.
"use strict";

const MODE_IN_BRACKETS = /\[([\w-]+)\](?=\s|$)/;

/** Whether a text has every word, in any letter case. A `*` stands for any text. */
function wordMatcher(words) {
  const patterns = words.map((word) => word.toLowerCase().split("*"));
  const holds = (text, pieces) => {
    let from = 0;
    return pieces.every((piece) => {
      const at = text.indexOf(piece, from);
      from = at + piece.length;
      return at >= 0;
    });
  };
  return (text) => patterns.every((pieces) => holds(text.toLowerCase(), pieces));
}

/**
 * The words of what was typed or pasted, and the mode if it names one as the terminal does.
 * A + that does not start a step of an id is a space, as in a link that a form has made.
 */
function readQuery(query) {
  const mode = MODE_IN_BRACKETS.exec(query)?.[1];
  const words = query
    .replace(MODE_IN_BRACKETS, " ")
    .split(/\s+|(?<!\de|\/|^)\+(?=.)/)
    .map((word) => word.replace(/^['"`]+|['"`,.:;]+$/g, ""))
    .filter(Boolean);
  return { words, mode };
}

/** @param {Case} each */
const causeText = ({ expected, group }) => `${expected} ${group?.title ?? ""}`;
const withoutSeed = (id) => id.replace(/\/seed=\d+$/, "");

/**
 * The cases that have all words in their id or in their cause. If there are none, it tries each
 * word as an id, for a pasted line or command, and then looks in the cases' reasons too.
 * @param {Case[]} cases
 */
function searchCases(cases, query) {
  const { words, mode } = readQuery(query);
  const inMode = cases.filter((each) => each.mode === mode?.toLowerCase());
  const matches = wordMatcher(words);
  const ids = new Set(words.map((word) => withoutSeed(word.toLowerCase())));
  /** @type {((each: Case) => boolean)[]} */
  const tests = [
    (each) =>
      matches(each.id) || (Boolean(each.expected || each.group) && matches(causeText(each))),
    (each) => ids.has(each.unseeded.toLowerCase()),
    (each) => matches(`${each.id} ${each.status} ${each.reason} ${causeText(each)}`),
  ];
  for (const test of tests) {
    for (const among of [inMode, cases]) {
      const found = among.filter(test);
      if (found.length) return found;
    }
  }
  return [];
}

/** @type {Record<string, (each: Case, wanted: string) => boolean>} */
const FILTERS = {
  backend: (each, wanted) => each.run.label === wanted,
  of: (each, wanted) => each.run.track === (runByKey(wanted) ?? each.run).track,
  suite: (each, wanted) => each.suite === wanted,
  mode: (each, wanted) => each.mode === wanted,
  status: (each, wanted) =>
    [each.status, kindOf(each.status), each.surprise && "unexpected"].includes(wanted),
  change: (now, wanted) =>
    now.before !== undefined && kindOfChange({ was: now.before, now }) === wanted,
  tag: (each, wanted) => each.tags.includes(wanted),
  cause: (each, wanted) => each.group?.cause.key === wanted,
  like: (each, wanted) => each.group?.id === wanted,
  op: (each, wanted) => placeOf(each)?.op === wanted,
  mesh: (each, wanted) =>
    placeOf(each) &&
    (wanted === OTHER ? !isPlainMesh(placeOf(each).mesh) : placeOf(each).mesh === wanted),
  src: (each, wanted) => placeOf(each) && layoutMatches(wanted, placeOf(each).src),
  dst: (each, wanted) => placeOf(each) && layoutMatches(wanted, placeOf(each).dst),
  second: (each, wanted) => placeOf(each) && layoutMatches(wanted, placeOf(each).second),
  grad: (each, wanted) => placeOf(each) && layoutMatches(wanted, placeOf(each).grad),
};

/**
 * @param {Case[]} cases
 * @param {Params} params
 */
function selectCases(cases, params) {
  const given = Object.entries(FILTERS).filter(([name]) => params[name]);
  const found = params.q?.trim() ? searchCases(cases, params.q) : cases;
  return found.filter((each) => given.every(([name, test]) => test(each, params[name])));
}

const CHIPS = {
  op: "op",
  mesh: "mesh",
  src: "src",
  ...ACROSS,
  tag: "tag",
  cause: "cause",
  like: "fails like",
  of: "only",
};

/** The filters that have no menu, each as a link that removes it. */
function filterChips(params) {
  const chip = ([name, title]) => {
    const run = name === "of" && runByKey(params.of);
    const isNameless = name === "cause" && /^[0-9a-f]{16}$/.test(params.cause);
    const text = isNameless ? "one cause" : `${title} ${run ? trackName(run.track) : params[name]}`;
    return h(
      "a.tag",
      { href: hrefWith({ [name]: null }), "aria-label": `Remove the filter ${text}` },
      `${text} ×`,
    );
  };
  const chips = Object.entries(CHIPS)
    .filter(([name]) => params[name])
    .map(chip);
  return chips.length > 0 && h("p.chips", chips);
}
