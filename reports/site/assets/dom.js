// Elements, and the small controls that views share. Strings only ever become text nodes.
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

// h("td.number", { title }, ...children). The attributes may be left out, and so is a falsy child.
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

// A title that starts with ">" is of a column of numbers.
function table(label, titles, rows) {
  const kind = (i) => (titles[i].startsWith(">") ? ".number" : "");
  const head = titles.map((title, i) =>
    h(`th${kind(i)}`, { scope: "col" }, title.replace(/^>/, "")),
  );
  const body = rows.map((cells) =>
    h(
      "tr",
      cells.map((cell, i) => h(`td${kind(i)}`, cell)),
    ),
  );
  return scroller(label, h("table.list", h("thead", h("tr", head)), h("tbody", body)));
}

// A menu for one parameter of the address. A choice is a value, or a value and its text.
function menu(label, name, choices, value, changesFor = (chosen) => ({ [name]: chosen })) {
  const options = choices
    .map((choice) => (Array.isArray(choice) ? choice : [choice, choice]))
    .map(([own, text]) => h("option", { value: own, selected: own === (value ?? "") }, text));
  const onchange = (event) => (location.hash = hrefWith(changesFor(event.target.value)));
  return h(
    "label.menu",
    h("span", label),
    h("select", { name, "aria-label": label, onchange }, options),
  );
}

// A long list is drawn a page at a time. `draw` makes an element of the items that it is given.
function paged(items, size, draw) {
  const page = h("div");
  let shown = size;
  const more = h("button.more", { type: "button", onclick: () => show((shown += size)) });
  const show = () => {
    page.replaceChildren(draw(items.slice(0, shown)));
    more.textContent = `Show more (${number(items.length - shown)} left)`;
    more.hidden = shown >= items.length;
  };
  show();
  return [page, more];
}

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // A host without TLS gets no clipboard API.
    const focused = document.activeElement;
    const area = document.body.appendChild(h("textarea.unseen", text));
    area.select();
    const done = document.execCommand("copy");
    area.remove();
    focused.focus();
    return done;
  }
}

function copyButton(what, text, label = "Copy") {
  const onclick = async () => {
    button.textContent = (await copy(text)) ? "Copied" : "Cannot copy";
    announce(`${button.textContent}: ${what}`);
    setTimeout(() => (button.textContent = label), 1500);
  };
  const button = h("button", { type: "button", "aria-label": `Copy ${what}`, onclick }, label);
  return button;
}
