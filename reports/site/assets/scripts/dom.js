// Making elements. Strings only ever become text nodes.
"use strict";

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value != null && value !== false)
      element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

/**
 * h("td.number", { title }, ...children). The attributes may be left out, and so is a falsy child.
 * @returns {HTMLElement}
 */
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  const element = fill(document.createElement(tag), attributes, children);
  element.classList.add(...classes);
  return element;
}

function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const link = (to, ...children) => h("a", { href: to }, ...children);
const dotted = (...parts) =>
  parts.filter(Boolean).flatMap((part, i) => (i ? [" · ", part] : [part]));
const nothing = (...children) => h("p.card.nothing", ...children);

function announce(text) {
  document.getElementById("spoken").textContent = text;
}

function heading(title, subtitle, ...controls) {
  return h(
    "div.heading",
    h("div", h("h1", title), h("p.muted", subtitle)),
    h("div.controls", controls),
  );
}

// An id may break after any slash, and is still copied in one piece.
const idText = (id) =>
  h(
    "code.id",
    id.split(/(?<=\/)/).map((part) => [part, h("wbr")]),
  );

// What is too wide for a phone scrolls in its own box, and the page does not.
const scroller = (label, child) => h("div.scroller", { role: "group", "aria-label": label }, child);

/** A title that starts with ">" is of a column of numbers. A phone shows it in each cell. */
function table(label, titles, rows) {
  const kind = (i) => (titles[i].startsWith(">") ? ".number" : "");
  const title = (i) => titles[i].replace(/^>/, "");
  const head = titles.map((_, i) => h(`th${kind(i)}`, { scope: "col" }, title(i)));
  const cell = (content, i) =>
    h(
      `td${kind(i)}`,
      { "data-title": title(i), "data-empty": content === NONE },
      h("div", content),
    );
  const body = rows.map((cells) => h("tr", cells.map(cell)));
  return scroller(label, h("table.list", h("thead", h("tr", head)), h("tbody", body)));
}

const sectionTitle = (title, note) => h("h2.section", title, h("span.muted", note));

/** Terms and their values, without those that have none. */
function factList(facts) {
  const given = facts.filter(([, value]) => value && value.length !== 0);
  return h(
    "dl.facts",
    given.map(([term, value]) => [h("dt", term), h("dd", value)]),
  );
}
