// Keeps what is typed through the end of a sign-in.
//
// The page stays as it is, and the person signs in again in another tab. That tab tells this one
// the new sign-in's form key, and every form works again. Nothing typed is stored anywhere.

import { all } from "./page.js";

const tabs = new BroadcastChannel("sign-in");

function isChanged(field) {
  if (field.options) {
    const first = [...field.options].findIndex((option) => option.defaultSelected);
    return field.selectedIndex > 0 ? field.selectedIndex !== first : first > 0;
  }
  if (["checkbox", "radio"].includes(field.type)) return field.checked !== field.defaultChecked;
  return field.value !== field.defaultValue;
}

// Whether leaving the page would lose something. The answer to a form holds what was typed in it.
export function hasTyped() {
  const fields = all("form[method=post] :is(input, select, textarea):enabled");
  return "answersForm" in document.body.dataset || fields.some(isChanged);
}

export function offerSignIn() {
  if (document.getElementById("signed-out")) return;
  document.body.prepend(document.getElementById("sign-in-offer").content.cloneNode(true));
}

tabs.onmessage = ({ data: { name, formKey } }) => {
  const stale = all("input[name=form_key]").filter((key) => key.value !== formKey);
  if (!stale.length) return;
  for (const key of stale) key.value = formKey;
  for (const shown of all(".who span")) shown.textContent = name;
  for (const offer of all("[data-signed-out]")) offer.remove();
};

const who = document.querySelector(".who");
if (who) {
  tabs.postMessage({ name: who.querySelector("span").textContent, formKey: who.form_key.value });
}
