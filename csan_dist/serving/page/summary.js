// The words above the results, and the notice that takes their place when there are none.

import { titleOf } from "./cards.js";
import { pictureOf } from "./service.js";

const WAYS = { text: "in words", image: "with a photo" };

const heading = document.querySelector("#heading");
const status = document.querySelector("#status");
const example = document.querySelector("#example");
const notice = document.querySelector("#notice");

// Such as a HEIC photo, which the service reads and most browsers do not.
example.addEventListener("error", () => (example.hidden = true));

/** Says what was asked. `photo` or `model`, the item to find more like, is shown beside the words. */
export function showQuery(view, info, { photo, model }) {
  let words = "Explore the collection";
  if (view.like) words = `More like ${model ? `“${titleOf(model)}”` : "this"}`;
  else if (view.text) words = `“${view.text}”`;
  else if (view.photo) words = view.among === "text" ? "Captions for your photo" : "Pictures like your photo";
  heading.textContent = words;
  document.title = view.like || view.text || view.photo ? `${words} · Search` : "Search";
  const picture = photo?.preview ?? (view.like && info.has_pictures && pictureOf(view.like));
  example.hidden = !picture;
  if (picture) example.src = picture;
}

/** Says how the search is going. Screen readers read it out. */
export function showStatus(words) {
  status.textContent = words;
}

/** Says what was found. A sample of the index has `matching`, the number of items that pass the filters. */
export function showFound({ items, matching }, view, info) {
  if (matching === undefined) {
    const noun = view.among === "text" ? "caption" : info.has_pictures ? "picture" : "item";
    showStatus(`${counted(items.length, noun)}, best first`);
  } else {
    const ways = [...info.encoders.map((modality) => WAYS[modality]).reverse(), "by example"];
    const advice = new Intl.ListFormat("en", { type: "disjunction" }).format(ways);
    const count = view.where.length ? `${matching.toLocaleString()} of ${counted(info.items, "item")}` : counted(matching, "item");
    showStatus(`${count}. Search ${advice}.`);
  }
}

/** Shows a notice with a way out, which is a button's `label` and its `action`. */
export function showNotice({ title, text, label, action }) {
  notice.hidden = false;
  notice.querySelector("h2").textContent = title;
  notice.querySelector("p").textContent = text;
  Object.assign(notice.querySelector("button"), { textContent: label, onclick: action });
  showStatus("");
}

export function hideNotice() {
  notice.hidden = true;
}

function counted(count, noun) {
  return `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
}
