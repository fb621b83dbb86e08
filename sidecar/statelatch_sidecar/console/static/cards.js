// Keeps the cards of reviews and holds up to date, and sends their forms in place.
//
// A card that has ended keeps its place and its height, or the next one's buttons would take it.

import { all, controlsInUse, headers, parse, placesOf } from "./page.js";
import { offerSignIn } from "./sign_in.js";

const cardIn = (html) => parse(html).querySelector("article");
const hasEnded = (card) => card.classList.contains("gone");
// By id, the edited form of a card that the person has not yet asked to see.
const edits = new Map();
// How many answers have been sent or have come back. News that is older than one is dropped.
let answerEvents = 0;

// Moves what was typed to a card's new form. The params of another version are not carried over.
function carry(card, fresh) {
  const form = fresh.querySelector("form");
  const comment = card.querySelector("textarea[name=comment]");
  if (!form) {
    if (!comment?.value) return;
    const kept = comment.closest("label").cloneNode(true);
    Object.assign(kept.querySelector("textarea"), { value: comment.value, readOnly: true });
    fresh.querySelector("output").before(kept);
    return;
  }
  const same = card.dataset.version === fresh.dataset.version;
  for (const field of same ? all("form :is(input:not([type=hidden]), select, textarea)", card) : [comment]) {
    const isTwin = (other) => other.name === field?.name && (other.type !== "radio" || other.value === field.value);
    const twin = [...form.elements].find(isTwin);
    if (twin) Object.assign(twin, { value: field.value, checked: field.checked });
  }
  const folds = all("details", fresh);
  if (same) all("details", card).forEach((fold, index) => folds[index]?.toggleAttribute("open", fold.open));
}

function redraw(card, fresh) {
  fresh.style.minHeight = `${card.getBoundingClientRect().height}px`;
  edits.delete(card.id);
  card.replaceWith(fresh);
}

// Brings a card up to date, unless that would move a control that is in use.
function update(card, fresh) {
  if (card.dataset.status === fresh.dataset.status) {
    card.querySelector(".clock").replaceWith(fresh.querySelector(".clock"));
  } else if (!hasEnded(fresh) && card.dataset.version !== fresh.dataset.version) {
    // Other params must never slip under an approval that is on its way.
    edits.set(card.id, fresh);
    card.classList.add("edited");
  } else if (hasEnded(fresh) || !card.querySelector("form:focus-within")) {
    const inUse = controlsInUse().filter((control) => !(hasEnded(fresh) && card.contains(control)));
    const before = placesOf(inUse);
    const output = card.querySelector("output");
    carry(card, fresh);
    if (hasEnded(card)) fresh.querySelector("output").replaceWith(output.cloneNode(true));
    const hadFocus = document.activeElement === output;
    redraw(card, fresh);
    if (placesOf(inUse) !== before) fresh.replaceWith(card);
    else if (hadFocus) fresh.querySelector("output").focus({ preventScroll: true });
  }
}

// Returns a function that applies a page which is fetched after this call.
export function awaitCards() {
  const seen = answerEvents;
  return async (page) => {
    const queue = document.getElementById("queue");
    if (!queue) return;
    const listed = new Map(all("article", page).map((card) => [card.id, card]));
    for (const card of all("article", queue)) {
      let fresh = listed.get(card.id);
      listed.delete(card.id);
      card.classList.toggle("unlisted", !fresh);
      if (!fresh && !("final" in card.dataset)) {
        const response = await fetch(`/reviews/${card.id}`, { headers });
        if (response.status === 404) card.remove();
        if (response.ok) fresh = cardIn(await response.text());
      }
      if (seen !== answerEvents) return;
      if (fresh && !("busy" in card.dataset)) update(card, fresh);
    }
    if (seen === answerEvents) queue.append(...listed.values());
  };
}

function clearFinished() {
  for (const card of all("article.gone, article.unlisted")) {
    if (!all("textarea[name=comment]", card).some((field) => field.value)) card.remove();
  }
}

// An answer is sent in place, so that comments in other cards stay, and so does every button.
async function answer(event) {
  event.preventDefault();
  const form = event.target;
  let card = form.closest("article");
  if ("busy" in card.dataset) return;
  const body = new URLSearchParams(new FormData(form, event.submitter));
  card.dataset.busy = ++answerEvents;
  const response = await fetch(location.href, { method: "POST", headers, body }).catch(() => null);
  const text = await response?.text().catch(() => null);
  answerEvents++;
  delete card.dataset.busy;
  if (response?.status === 401) offerSignIn();
  const fresh = text && response.headers.get("content-type").startsWith("text/html") && cardIn(text);
  if (fresh) {
    if (!response.ok) carry(card, fresh);
    redraw(card, fresh);
    card = fresh;
  }
  const output = card.querySelector("output");
  if (!fresh) {
    output.textContent = text ?? "The console is not answering. It is safe to try again.";
    output.className = "bad";
  }
  output.focus({ preventScroll: true });
  output.scrollIntoView({ block: "nearest" });
}

function showEdit({ target }) {
  const card = target.closest(".redraw")?.closest("article");
  if (!card) return;
  const fresh = edits.get(card.id);
  carry(card, fresh);
  redraw(card, fresh);
}

document.getElementById("queue")?.addEventListener("submit", answer);
document.getElementById("queue")?.addEventListener("click", showEdit);
if (document.getElementById("clear")) {
  document.getElementById("clear").addEventListener("click", clearFinished);
  document.addEventListener("visibilitychange", () => document.hidden && clearFinished());
}
