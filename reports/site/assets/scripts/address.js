// All that a view shows follows from the address, `#/VIEW?NAME=VALUE...`, so any can be shared.
"use strict";

/** @returns {{ view: string, params: Params }} */
function address() {
  const [, view, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash);
  // In a form's query a + is a space, but here it is part of an id.
  const params = Object.fromEntries(new URLSearchParams(query.replaceAll("+", "%2B")));
  return { view: view || "overview", params };
}

/** A link names the runs that its view shows, so that it shows the same after later nights. */
function href(view, params = {}) {
  const readable = (text) =>
    encodeURIComponent(text).replace(/%(2F|3A|2C|40|3D)/g, decodeURIComponent);
  const runs = "runs" in params ? params.runs : pinnedKeys(VIEWS.get(view)?.shows);
  const query = Object.entries({ ...params, runs })
    .filter(([, value]) => value != null && value !== "")
    .map(([name, value]) => `${name}=${readable(value)}`);
  return `#/${view}${query.length ? "?" : ""}${query.join("&")}`;
}

function hrefWith(changes) {
  const { view, params } = address();
  const { runs, ...others } = params;
  return href(view, { ...others, ...changes });
}

/** A link may name what this site no longer has. */
const pick = (wanted, choices, fallback = choices[0]) =>
  choices.includes(wanted) ? wanted : fallback;
