// One result, large, with all its captions and columns.

import { asText, captionsOf, titleOf } from "./cards.js";
import { pictureOf } from "./service.js";

const dialog = document.querySelector("#details");
const part = (selector) => dialog.querySelector(selector);
const withText = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });

/** Calls `step` with -1 or 1 when the user asks for a neighbouring result, and `close` when they are done. */
export function onDetails({ step, close }) {
  part(".previous").addEventListener("click", () => step(-1));
  part(".next").addEventListener("click", () => step(1));
  part(".close").addEventListener("click", close);
  dialog.addEventListener("click", (event) => event.target === dialog && close());
  dialog.addEventListener("cancel", (event) => {
    event.preventDefault(); // The address changes first, and the dialog follows it.
    close();
  });
  document.addEventListener("keydown", (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (dialog.open && by && !event.altKey && !event.metaKey) step(by);
  });
}

/** Opens the details of the item at a position, with `look` as for the cards. */
export function showDetails(items, position, look) {
  const item = items[position];
  part("h2").textContent = titleOf(item);
  part(".captions").replaceChildren(...captionsOf(item).slice(1).map((caption) => withText("li", caption)));
  const facts = [["id", item.id], ["label", item.label], ...Object.entries(item.columns), ["score", item.score?.toFixed(3)]];
  const known = facts.filter(([, value]) => asText(value));
  part("dl").replaceChildren(...known.flatMap(([name, value]) => [withText("dt", name), withText("dd", asText(value))]));
  part(".alike").href = look.alike(item);
  part(".previous").disabled = position === 0;
  part(".next").disabled = position === items.length - 1;

  dialog.classList.toggle("is-text", !look.hasPictures);
  const picture = Object.assign(new Image(), { alt: titleOf(item) });
  picture.addEventListener("error", () => picture.isConnected && dialog.classList.add("is-text"));
  if (look.hasPictures) picture.src = pictureOf(item.id, "large");
  part(".stage").replaceChildren(picture);
  if (!dialog.open) dialog.showModal();
}

/** Closes the details, and says whether they were open. */
export function hideDetails() {
  const wasOpen = dialog.open;
  dialog.close();
  return wasOpen;
}
