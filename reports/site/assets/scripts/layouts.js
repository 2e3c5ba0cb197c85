// Where a case lies on the heat maps, read from its id alone.
"use strict";

const NO_LAYOUT = "none";
const OTHER = "other";
const BASIC_LAYOUT = /^(none|(S0|S1|B|P)(,(S0|S1|B|P))*)$/;

const CALL_SUITES = ["opdb", "transformers", "user"];

/**
 * Chains and named programs have no one src and dst, and so no place.
 * @param {Case} each
 */
function placeOf(each) {
  if (each.place === undefined) each.place = readPlace(each.unseeded);
  return each.place;
}

/** @returns {Place | null} */
function readPlace(id) {
  const words = id.split("/");
  const isCall = CALL_SUITES.includes(words[0]);
  const op = words.splice(0, isCall ? 2 : 1).join("/");
  const [mesh = "", ...parts] = words;
  const family = isCall ? op.split("/")[0] : "";
  const place = { family, op, mesh, src: null, dst: null, second: null, grad: null };
  if (isCall && mesh.includes("=")) {
    // A model's mesh, or a checkpoint's two.
    const meshes = words.filter((word) => /^(mesh|src|dst)=/.test(word));
    return {
      ...place,
      family: "models",
      mesh: meshes.map((word) => word.split("=")[1]).join(" to "),
    };
  }
  if (!/^\d[\dx@,-]*$/.test(mesh) || id.includes("/+")) return null;
  for (const part of parts) {
    const at = part.indexOf("=");
    const [name, value] = [part.slice(0, Math.max(at, 0)), part.slice(at + 1)];
    const layout = value.includes(":") ? value.slice(value.lastIndexOf(":") + 1) : null;
    if (name === "to") place.dst = value;
    else if (name === "grad") place.grad = value;
    else if (name === "mesh") place.mesh = `${mesh} to ${value}`;
    else if (name) place.dst ??= layout;
    else if (place.src) place.second ??= layout;
    else place.src = layout;
  }
  return place;
}

// Most ops name no dst. Their columns are the next layout that their cases vary.
const ACROSS = { dst: "dst", second: "second operand", grad: "cotangent" };

function acrossOf(placed) {
  return Object.keys(ACROSS).find((name) => placed.some((place) => place[name])) ?? "dst";
}

function byLayout(a, b) {
  const key = (layout) =>
    layout
      .split(",")
      .map((entry) => `${"SBP".indexOf(entry[0]) + 1}${entry}`)
      .join(" ");
  return naturally(key(a), key(b));
}

const isPlainMesh = (mesh) => /^[\dx]+$/.test(mesh);

function byMesh(a, b) {
  const key = (mesh) =>
    `${+mesh.includes(" ")} ${+mesh.includes("@")} ${mesh.split(/[@ ]/)[0].split("x").length} ${mesh}`;
  return naturally(key(a), key(b));
}

// The rows or columns of a map. With `fold`, the layouts beyond S0, S1, B and P share the last.
function axisOf(layouts, fold) {
  const all = distinct(layouts).sort(byLayout);
  const basic = all.filter((layout) => BASIC_LAYOUT.test(layout));
  const foldable = all.length > 17 && basic.length > 0 && basic.length < all.length;
  return { foldable, names: fold && foldable ? [...basic, OTHER] : all };
}

const onAxis = ({ names }, layout) => (names.includes(layout) ? layout : OTHER);

function layoutMatches(wanted, layout) {
  return wanted === OTHER
    ? !BASIC_LAYOUT.test(layout ?? NO_LAYOUT)
    : wanted === (layout ?? NO_LAYOUT);
}
