// The grid of results. What comes from the index is only ever set as text, or encoded into an address.

import { pictureOf } from "./service.js";

// Filling a card with a picture that is narrower or wider than this would crop away too much of it.
const LEAST_ASPECT = 0.6;
const MOST_ASPECT = 2.2;
const PLACEHOLDERS = 10;

const grid = document.querySelector("#results");

/** A new copy of one of the page's templates. */
export function fromTemplate(id) {
  return document.importNode(document.getElementById(id).content.firstElementChild, true);
}

/** An item's captions. */
export function captionsOf(item) {
  return item.caption?.split("\n") ?? [];
}

/** What to call an item: its first caption, or else its id. */
export function titleOf(item) {
  return captionsOf(item)[0] || item.id;
}

/** A column's value as one line of text. */
export function asText(value) {
  if (Array.isArray(value)) return value.map(asText).join(", ");
  return typeof value === "object" && value ? JSON.stringify(value) : String(value ?? "");
}

/** Dims the results while others are on their way, or shows grey cards if there are none to dim. */
export function showLoading() {
  grid.setAttribute("aria-busy", "true");
  if (grid.children.length) return;
  for (let count = 0; count < PLACEHOLDERS; count++) {
    grid.append(Object.assign(document.createElement("li"), { className: "placeholder", ariaHidden: "true" }));
  }
}

/**
 * Shows items as cards.
 * `look.hasPictures` says whether to try for their pictures; `look.details` and `look.alike` give an item's addresses.
 */
export function showCards(items, look) {
  grid.replaceChildren(...items.map((item) => cardOf(item, look)));
  grid.setAttribute("aria-busy", "false");
}

/** Moves the keyboard's focus to a card, by its position. */
export function focusCard(position, options) {
  grid.children[position]?.querySelector(".open")?.focus(options);
}

function cardOf(item, look) {
  const card = fromTemplate("card");
  card.dataset.id = item.id;
  card.querySelector(".title").textContent = titleOf(item);
  card.querySelector(".label").textContent = asText(item.label);
  card.querySelector(".open").href = look.details(item);
  Object.assign(card.querySelector(".alike"), { href: look.alike(item), ariaLabel: `More like this: ${titleOf(item)}` });
  if (!look.hasPictures) {
    card.classList.add("is-text");
    return card;
  }
  const picture = card.querySelector("img");
  picture.addEventListener("error", () => card.classList.add("is-text"));
  picture.addEventListener("load", () => {
    const aspect = picture.naturalWidth / picture.naturalHeight;
    picture.classList.toggle("is-narrow", aspect < LEAST_ASPECT || aspect > MOST_ASPECT);
    picture.classList.add("is-loaded");
  });
  picture.src = pictureOf(item.id);
  return card;
}

grid.addEventListener("keydown", (event) => {
  const columns = new Set([...grid.children].map((card) => card.offsetLeft)).size;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
  if (!step || event.altKey || event.metaKey) return; // With those, an arrow is the browser's Back or Forward.
  event.preventDefault();
  focusCard([...grid.children].indexOf(event.target.closest(".card")) + step);
});
