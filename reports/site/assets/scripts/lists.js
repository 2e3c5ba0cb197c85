// Operations on lists.
"use strict";

/** @type {<T>(items: Iterable<T>) => T[]} */
const distinct = (items) => [...new Set(items)];
const naturally = new Intl.Collator("en", { numeric: true }).compare;

/** @type {<T, K>(items: Iterable<T>, keyOf: (item: T) => K) => Map<K, T[]>} */
const groupBy = (items, keyOf) => {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
};

/** @type {<T>(items: T[], sizeOf: (item: T) => number) => T} */
const largest = (items, sizeOf) =>
  items.reduce((best, item) => (sizeOf(item) > sizeOf(best) ? item : best), items[0]);

/** @param {number[]} values */
function median(values) {
  const sorted = [...values].sort((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

/** @param {number[]} values */
const sum = (values) => values.reduce((total, value) => total + value, 0);
