// The reader's place in a view, which Back returns to: the scroll, the focus and what was unfolded.
"use strict";

const remembered = (name) => history.state?.[name];
const remember = (name, value) => history.replaceState({ ...history.state, [name]: value }, "");

let lastLink = null;

function go(hash) {
  remember("scroll", scrollY);
  location.hash = hash;
}

const linksTo = (target) =>
  [...document.querySelector("main").querySelectorAll("a")].filter(
    (each) => each.getAttribute("href") === target,
  );

function rememberLink(event) {
  const followed = event.target.closest("a");
  if (!followed) return;
  const target = followed.getAttribute("href");
  lastLink = { href: target, nth: linksTo(target).indexOf(followed) };
  remember("link", lastLink);
  remember("scroll", scrollY);
}

/**
 * Drawing replaces every element, so the focus goes to the new form of the one that had it:
 * the menu just used, the link just followed, or after Back the link that led away.
 */
function placeReader(focused, samePage) {
  const main = document.querySelector("main");
  const sameMenu = [...main.querySelectorAll("select")].find((each) => each.name === focused.name);
  const followed = remembered("link") ?? (samePage ? lastLink : null);
  (sameMenu ?? linksTo(followed?.href)[followed?.nth] ?? main).focus({ preventScroll: true });
  if (remembered("scroll") != null || !samePage) scrollTo(0, remembered("scroll") ?? 0);
}

history.scrollRestoration = "manual";
addEventListener("click", rememberLink);
