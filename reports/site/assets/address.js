// All that a view shows follows from the address, `#/VIEW?NAME=VALUE...`, so any can be shared.
"use strict";

function address() {
  const [, view, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash);
  return { view: view || "overview", params: Object.fromEntries(new URLSearchParams(query)) };
}

// The reader's choice of runs goes along with every link.
function href(view, params = {}) {
  const readable = (text) =>
    encodeURIComponent(text).replace(/%(2F|3A|2C|40|3D)/g, decodeURIComponent);
  const query = Object.entries({ runs: address().params.runs, ...params })
    .filter(([, value]) => value != null && value !== "")
    .map(([name, value]) => `${name}=${readable(value)}`);
  return `#/${view}${query.length ? "?" : ""}${query.join("&")}`;
}

function hrefWith(changes) {
  const { view, params } = address();
  return href(view, { ...params, ...changes });
}

// A link may name what this site no longer has.
const pick = (wanted, choices, fallback = choices[0]) =>
  choices.includes(wanted) ? wanted : fallback;
