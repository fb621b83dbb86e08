// Keeps a page up to date. Every page and every form works without this.
//
// It never replaces a form, and never moves a control that is under the pointer or being typed in.

import { hasTyped, offerSignIn } from "./sign_in.js";

const INTERVAL_MS = 2000;
const headers = { "statelatch-live": "1" };
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const silent = "The console is not answering.";
// By region, what the server last sent, since the person may have opened a part of it.
const shown = new Map(all("[data-live]").map((region) => [region.id, region.outerHTML]));

function swap(region, fresh) {
  const html = fresh.outerHTML;
  const held = all(":is(a, button, summary, label, input, select, textarea):hover, textarea:focus");
  const selection = getSelection();
  const inUse = [...held, ...all(":focus-visible")].some((element) => region.contains(element));
  if (html === shown.get(region.id) || inUse) return;
  if (!selection.isCollapsed && selection.containsNode(region, true)) return;

  for (const { id } of all("details[id][open]", region)) {
    fresh.querySelector(`#${id}`)?.setAttribute("open", "");
  }
  const places = () => JSON.stringify(held.map((element) => element.getBoundingClientRect()));
  const before = places();
  region.replaceWith(fresh);
  if (places() === before) shown.set(region.id, html);
  else fresh.replaceWith(region);
}

// A card that no longer waits keeps its place, or the next one's buttons would take it.
function extend(queue, fresh) {
  const waiting = new Map(all("article", fresh).map((card) => [card.id, card]));
  for (const card of all("article", queue)) {
    const same = waiting.get(card.id);
    card.classList.toggle("gone", !same);
    card.querySelector(".clock").replaceWith((same ?? card).querySelector(".clock"));
    waiting.delete(card.id);
  }
  queue.append(...waiting.values());
}

function clearGone() {
  for (const card of all("article.gone")) {
    if (!all("textarea:enabled", card).some((field) => field.value)) card.remove();
  }
}

// A reload would send a form again, if this page was the answer to one.
const reopen = () => location.replace(location.pathname + location.search);

async function refresh() {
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
  const page = new DOMParser().parseFromString(text, "text/html");
  document.title = page.title;
  for (const region of all("[data-live], #queue")) {
    const fresh = page.getElementById(region.id);
    if (fresh) (region.id === "queue" ? extend : swap)(region, fresh);
  }
  return "";
}

async function follow() {
  const start = performance.now();
  if (!document.hidden) {
    const trouble = await refresh().catch(() => `${silent} This page may be out of date.`);
    const status = document.getElementById("trouble");
    if (status.textContent !== trouble) status.textContent = trouble;
  }
  // A page that is slow to make is asked for less often.
  setTimeout(follow, Math.min(Math.max(INTERVAL_MS, 5 * (performance.now() - start)), 30000));
}

// An answer is sent in place, so that comments in other cards stay, and so does every button.
async function answer(event) {
  event.preventDefault();
  const form = event.target;
  const body = new URLSearchParams(new FormData(form, event.submitter));
  const response = await fetch(form.action, { method: "POST", headers, body }).catch(() => null);
  if (response?.status === 401) offerSignIn();
  const output = form.querySelector("output");
  output.textContent = response ? await response.text() : `${silent} It is safe to try again.`;
  output.className = response?.ok ? "good" : "bad";
  form.querySelector("fieldset").disabled = response?.ok || response?.status === 410;
  output.focus({ preventScroll: true });
}

if (document.querySelector("[data-live], [data-waits]")) setTimeout(follow, INTERVAL_MS);
document.getElementById("queue")?.addEventListener("submit", answer);
document.getElementById("clear")?.addEventListener("click", clearGone);
document.addEventListener("visibilitychange", () => document.hidden && clearGone());
