// Loading the site's data, as pieces.py has packed it.
"use strict";

/** @type {Map<string, Promise<any>>} */
const loading = new Map();
const received = new WeakMap();

/** Each file of data is one call of this. */
function receive(packed) {
  received.set(document.currentScript, packed);
}

/** Calls `make` once for each name, or again if it failed. */
function cached(name, make) {
  const forget = (error) => {
    loading.delete(name);
    throw error;
  };
  if (!loading.has(name)) loading.set(name, make().catch(forget));
  return loading.get(name);
}

function loadPiece(name, folder = "history") {
  const file = `${folder}/${name}.js`;
  return cached(file, async () => {
    const script = h("script", { src: file });
    await new Promise((done) =>
      document.head.append(fill(script, { onload: done, onerror: done }, [])),
    );
    script.remove();
    try {
      return await unpack(received.get(script));
    } catch {
      throw new Error(`Cannot load ${file}. Reload the page, or copy the site's whole folder.`);
    }
  });
}

function unpack(packed) {
  const text = atob(packed);
  const zipped = new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
  return new Response(
    new Response(zipped).body.pipeThrough(new DecompressionStream("gzip")),
  ).json();
}
