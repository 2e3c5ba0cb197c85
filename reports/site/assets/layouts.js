// Where a case lies on the heat maps, read from its id alone.
"use strict";

const NO_LAYOUT = "none";
const OTHER = "other";
const BASIC_LAYOUT = /^(none|(S0|S1|B|P)(,(S0|S1|B|P))*)$/;

// Chains and named programs have no one src and dst, and so no place.
function placeOf(each) {
  if (each.place === undefined) each.place = readPlace(each.id);
  return each.place;
}

function readPlace(id) {
  const [op, mesh, ...parts] = id.split("/");
  if (!/^\d[\dx@,-]*$/.test(mesh ?? "") || id.includes("/+")) return null;
  const place = { op, mesh, src: null, dst: null, second: null, grad: null };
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
