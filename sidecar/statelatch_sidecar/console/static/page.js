// What the scripts share.

// The console answers a request that has this header with a part of a page, or with plain text.
export const headers = { "statelatch-live": "1" };

export const all = (selector, root = document) => [...root.querySelectorAll(selector)];

export const parse = (html) => new DOMParser().parseFromString(html, "text/html");

// The controls that are under the pointer or being typed in, and so must not move.
export const controlsInUse = () => all(":is(a, button, summary, label, input, select, textarea):hover, textarea:focus");

// Where some elements are, as text that can be compared.
export const placesOf = (elements) => JSON.stringify(elements.map((element) => element.getBoundingClientRect()));
