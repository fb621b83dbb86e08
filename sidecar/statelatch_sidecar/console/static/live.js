// Keeps a page up to date. Every page and every form works without this.
//
// It never replaces a form, and never moves a control that is under the pointer or being typed in.

import { awaitCards } from "./cards.js";
import { all, controlsInUse, headers, parse, placesOf } from "./page.js";
import { hasTyped, offerSignIn } from "./sign_in.js";

const INTERVAL_MS = 2000;
// By region, what the server last sent, since the person may have opened a part of it.
const shown = new Map(all("[data-live]").map((region) => [region.id, region.outerHTML]));

function swap(region, fresh) {
  const html = fresh.outerHTML;
  const held = controlsInUse();
  const selection = getSelection();
  const inUse = [...held, ...all(":focus-visible")].some((element) => region.contains(element));
  if (html === shown.get(region.id) || inUse) return;
  if (!selection.isCollapsed && selection.containsNode(region, true)) return;

  for (const { id } of all("details[id][open]", region)) {
    fresh.querySelector(`#${id}`)?.setAttribute("open", "");
  }
  const before = placesOf(held);
  region.replaceWith(fresh);
  if (placesOf(held) === before) shown.set(region.id, html);
  else fresh.replaceWith(region);
}

// A reload would send a form again, if this page was the answer to one.
const reopen = () => location.replace(location.pathname + location.search);

// Returns what went wrong, or nothing.
async function refresh() {
  const updateCards = awaitCards();
  const response = await fetch(location.href, { headers });
  const text = await response.text();
  if (document.querySelector("[data-waits]")) {
    if (response.status !== 503) reopen();
    return "";
  }
  if (!response.ok) {
    // Nobody should keep a page that is erased, or no longer theirs, unless they are typing in it.
    if ([401, 403, 404].includes(response.status) && !hasTyped()) reopen();
    else if (response.status === 401) offerSignIn();
    return text;
  }
  const page = parse(text);
  document.title = page.title;
  for (const region of all("[data-live]")) {
    const fresh = page.getElementById(region.id);
    if (fresh) swap(region, fresh);
  }
  await updateCards(page);
  return "";
}

async function follow() {
  const start = performance.now();
  if (!document.hidden) {
    const trouble = await refresh().catch(() => "The console is not answering. This page may be out of date.");
    const status = document.getElementById("trouble");
    if (status.textContent !== trouble) status.textContent = trouble;
  }
  // A page that is slow to make is asked for less often.
  setTimeout(follow, Math.min(Math.max(INTERVAL_MS, 5 * (performance.now() - start)), 30000));
}

if (document.querySelector("[data-live], [data-waits], #queue")) setTimeout(follow, INTERVAL_MS);
