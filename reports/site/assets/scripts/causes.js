// From groups of failures to causes. A known fault is one cause, in whatever ops and modes it shows.
"use strict";

const LABELLED = /^([a-z0-9][\w.-]*): (.+)$/s;

/**
 * In the order of the groups, which is by urgency.
 * @param {Group[]} groups
 * @param {Case[]} cases
 * @returns {Cause[]}
 */
function causesOf(groups, cases) {
  const members = groupBy(
    cases.filter((each) => each.group),
    (each) => each.group,
  );
  for (const group of groups) {
    const own = members.get(group);
    group.smallestCase =
      own.find((each) => each.id === group.id && each.mode === group.mode) ?? own[0];
  }
  return [...groupBy(groups, faultOf).values()].map((alike) => {
    const usefulness = (group) => 2 * Number(group.report) + Number(group.script);
    alike.sort((a, b) => usefulness(b) - usefulness(a));
    const { title, name: groupName, smallestCase } = alike[0];
    const known = knownAs(smallestCase);
    const [, name = "", words = known] = LABELLED.exec(known) ?? [];
    const cause = {
      key: name || groupName,
      name,
      title:
        words || title || `${opsOf(smallestCase)}: ${smallestCase.reason || smallestCase.status}`,
      groups: alike,
      cases: alike.flatMap((group) => members.get(group)),
    };
    for (const group of alike) group.cause = cause;
    return cause;
  });
}

/**
 * The ops or the function that a case calls.
 * @param {Case} each
 */
function opsOf({ id }) {
  const parts = id.split("/");
  const first = parts.slice(0, /^\d/.test(parts[1]) && !CALL_SUITES.includes(parts[0]) ? 1 : 2);
  const later = parts.filter((part) => part.startsWith("+")).map((part) => part.slice(1));
  return [first.join("/"), ...later].join(", then ");
}

/** @param {Case} each */
const knownAs = (each) => (each.surprise ? "" : each.expected);

/** @param {Group} group */
function faultOf({ title, smallest, id, smallestCase }) {
  const known = knownAs(smallestCase);
  if (known) return `known ${LABELLED.exec(known)?.[1] ?? known}`;
  return `${smallestCase.status} ${smallestCase.surprise} ${title || smallest || id}`;
}

/** @param {Cause} cause */
const leadingCase = (cause) => cause.groups[0].smallestCase;

/** @param {Cause} cause */
function causeHref(cause, view = "failures") {
  const { run } = leadingCase(cause);
  return hrefAt(run, view, { backend: run.label, cause: cause.key, of: run.examples && run.key });
}

/** @param {Cause} cause */
const causeName = ({ name, title }) => [
  name && [h("code.name", name), " "],
  h("span.message", title),
];
