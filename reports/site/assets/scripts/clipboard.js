// Copying text, and the buttons that do it.
"use strict";

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // A host without TLS gets no clipboard API.
    const focused = /** @type {HTMLElement} */ (document.activeElement);
    const area = /** @type {HTMLTextAreaElement} */ (h("textarea.unseen", text));
    document.body.append(area);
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
    setTimeout(() => button.replaceChildren(label), 1500);
  };
  const button = h("button", { type: "button", "aria-label": `Copy ${what}`, onclick }, label);
  return button;
}

/** A command with a button that copies it. */
function commandLine(title, what, text) {
  return (
    text &&
    h("div.snippet", h("div.spread", h("h4", title), copyButton(what, text)), h("pre", text))
  );
}

/** Copies a link with every run that is shown, even where the address leaves that to the latest night. */
function linkButton() {
  const pinned = hrefWith({
    runs: pinnedKeys(VIEWS.get(address().view).shows ?? ["run", "bench"]),
  });
  return copyButton("link", new URL(pinned, location.href).href, "Copy link");
}
