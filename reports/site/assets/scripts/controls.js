// Menus, long lists and parts that fold.
"use strict";

/**
 * A menu for one parameter of the address.
 * A choice is a value, a value and its text, or `{ title, choices }` for a group of them.
 * @param {(chosen: string) => object} changesFor
 */
function menu(label, name, choices, value, changesFor = (chosen) => ({ [name]: chosen })) {
  const option = (choice) => {
    if (choice.choices) return h("optgroup", { label: choice.title }, choice.choices.map(option));
    const [own, text] = Array.isArray(choice) ? choice : [choice, choice];
    return h("option", { value: own, selected: own === (value ?? "") }, text);
  };
  const onchange = (event) => go(hrefWith(changesFor(event.target.value)));
  return h(
    "label.menu",
    h("span", label),
    h("select", { name, "aria-label": label, onchange }, choices.map(option)),
  );
}

/** A menu that narrows a view to one of `values`, or to what the address already names. */
function filterMenu(label, name, values, params) {
  const choices = distinct([...values, params[name]].filter(Boolean));
  return menu(label, name, [["", "all"], ...choices], params[name]);
}

/**
 * A long list is drawn a page at a time. `name` is what Back remembers its length by.
 * @type {<T>(name: string, items: T[], size: number, draw: (some: T[]) => Node) => Node[]}
 */
const paged = (name, items, size, draw) => {
  const page = h("div");
  const show = (count) => {
    page.replaceChildren(draw(items.slice(0, count)));
    more.textContent = `Show more (${number(items.length - count)} left)`;
    more.hidden = count >= items.length;
  };
  const onclick = () => {
    const shown = remembered(name) ?? size;
    remember(name, shown + Math.max(size, Math.floor(shown / 2)));
    show(remembered(name));
  };
  const more = h("button.more", { type: "button", onclick });
  show(remembered(name) ?? size);
  return [page, more];
};

/** What `draw` makes is drawn when the reader unfolds it. Back finds it unfolded, by `name`. */
function folded(name, summary, draw, openAtFirst = false) {
  const details = /** @type {HTMLDetailsElement} */ (h("details", h("summary", summary)));
  const show = () => details.childElementCount === 1 && fill(details, {}, [draw()]);
  details.open = remembered(name) ?? openAtFirst;
  if (details.open) show();
  details.firstChild.addEventListener("click", () => {
    remember(name, !details.open);
    show();
  });
  return details;
}

/** @type {Set<Promise<void>>} */
const pendingParts = new Set();

/** An element that is filled when its data has loaded. */
function later(selector, promise) {
  const element = h(selector);
  const part = promise
    .catch((error) => h("p.warning", error.message))
    .then((children) => {
      fill(element, {}, [children]);
      pendingParts.delete(part);
    });
  pendingParts.add(part);
  return element;
}
