// Joins the parts. Every action changes the address, and `show` then makes the page agree with it.

import { PAGE_SIZE, START, addressOf, currentView, viewAt, withQuery } from "./address.js";
import { focusCard, showCards, showLoading } from "./cards.js";
import { hideDetails, onDetails, showDetails } from "./details.js";
import { onFilterChange, showFilters } from "./filters.js";
import { onPhoto, photoOf } from "./photos.js";
import { Failure, fetchInfo, fetchItem, fetchItems } from "./service.js";
import { hideNotice, showFound, showNotice, showQuery, showStatus } from "./summary.js";

const box = document.querySelector("#text");
const among = document.querySelector("#among");
const more = document.querySelector("#more");

let info; // What the index holds, as of the last search.
let shown = {}; // The results on the page: the `address` that they answer, the `items`, and their `look`.
let searching = new AbortController();
let lastOpened = -1;

/** Goes to a view. With `replace`, it does not become a step for the Back button. */
function go(view, { replace = false } = {}) {
  const address = addressOf(view);
  if (replace || address === addressOf(currentView())) {
    history.replaceState(history.state, "", address);
    return show();
  }
  history.replaceState({ ...history.state, scrollY }, "");
  history.pushState({ followsResults: Boolean(view.item) }, "", address);
  if (!view.item) scrollTo(0, 0);
  return show();
}

async function show() {
  const view = currentView();
  const address = addressOf({ ...view, item: "" });
  searching.abort();
  if (address !== shown.address) {
    hideDetails();
    shown = {};
    const { signal } = (searching = new AbortController());
    try {
      shown = { address, ...(await load(view, signal)) };
    } catch (error) {
      if (!signal.aborted) explain(error, view);
      return;
    }
  }
  const position = shown.items.findIndex((item) => item.id === view.item);
  if (position >= 0) showDetails(shown.items, (lastOpened = position), shown.look);
  else if (hideDetails()) focusCard(lastOpened);
}

async function load(view, signal) {
  box.value = view.text;
  hideNotice();
  showLoading();
  showStatus("Searching…");
  more.hidden = true;
  info = await fetchInfo(signal); // Each time, since an update of the index may bring new filter values.
  const asked = withDefaults(view);
  const photo = view.like || view.text ? undefined : photoOf(view.photo);
  showControls(asked);
  showQuery(asked, info, { photo });
  if (view.photo && !photo) {
    throw new Failure("A photo is not part of the address, so it cannot be shared or reloaded. Give it again.", 410);
  }
  if (photo?.file.size > info.limits.upload_bytes) {
    throw new Failure(`The photo is over the limit of ${info.limits.upload_bytes / 1e6} MB.`, 413);
  }
  const [found, model] = await Promise.all([
    fetchItems(asked, photo?.file, signal),
    view.like && fetchItem(view.like, signal),
  ]);
  signal.throwIfAborted();

  const { items } = found;
  const look = {
    hasPictures: info.has_pictures && asked.among === "image",
    details: (item) => addressOf({ ...view, item: item.id }),
    alike: (item) => addressOf(withQuery(view, { like: item.id, from: view.among })),
  };
  showQuery(asked, info, { photo, model });
  showCards(items, look);
  showFound(found, asked, info);
  more.hidden = items.length < asked.k || asked.k >= Math.min(info.limits.results, found.matching ?? Infinity);
  if (!items.length) showEmpty(view);
  return { items, look };
}

/** People look for pictures unless they say otherwise, whatever they ask with. */
function withDefaults(view) {
  const usual = info.modalities.includes("image") ? "image" : "text";
  return { ...view, among: view.among || usual, from: view.from || usual, k: Math.min(view.k, info.limits.results) };
}

function showControls(view) {
  const takesText = info.encoders.includes("text");
  box.placeholder = takesText ? "Describe anything" : "An item's id";
  box.maxLength = info.limits.text_characters;
  document.querySelector("#choose-photo").hidden = !info.encoders.includes("image");
  among.hidden = info.modalities.length < 2;
  for (const button of among.children) button.ariaPressed = String(button.value === view.among);
  showFilters(info.filters, view.where);
}

const startAgain = { label: "Start again", action: () => go(START) };

function showEmpty(view) {
  if (!view.where.length) return showNotice({ title: "Nothing found", text: "The index has nothing else.", ...startAgain });
  const action = () => go({ ...view, where: [] });
  showNotice({ title: "Nothing found", text: "No item passes all of these filters.", label: "Clear filters", action });
}

function explain(error, view) {
  showCards([]);
  const { message: text, status } = error;
  if (status === 401) {
    showNotice({ title: "You are signed out", text: "Sign in to go on.", label: "Sign in", action: () => location.reload() });
  } else if (status >= 400 && status < 500) {
    showNotice({ title: view.photo ? "That photo cannot be used" : "That search cannot be made", text, ...startAgain });
  } else {
    showNotice({ title: "The search did not go through", text, label: "Try again", action: show });
  }
}

document.querySelector("#search").addEventListener("submit", (event) => {
  event.preventDefault();
  const words = box.value.trim();
  shown = {}; // Asking again gives the latest answer.
  go(withQuery(currentView(), !info || info.encoders.includes("text") ? { text: words } : { like: words }));
  if (matchMedia("(pointer: coarse)").matches) box.blur(); // A phone's keyboard would cover the results.
});

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  const view = viewAt(link);
  go(view);
  // The link is about to go, and the keyboard's place with it.
  if (!view.item) document.querySelector("#heading").focus({ preventScroll: true });
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("[type=search]")) return;
  event.preventDefault();
  box.focus();
  box.select();
});

among.addEventListener("click", ({ target }) => {
  if (target.value) go({ ...currentView(), among: target.value, k: PAGE_SIZE });
});

more.addEventListener("click", async () => {
  const { k, ...view } = currentView();
  await go({ ...view, k: k + PAGE_SIZE }, { replace: true });
  focusCard(k, { preventScroll: true });
});

onFilterChange((where) => go({ ...currentView(), where, k: PAGE_SIZE }));
onPhoto((photo) => go(withQuery(currentView(), { photo })));
onDetails({
  step(by) {
    const item = shown.items[lastOpened + by];
    if (item) go({ ...currentView(), item: item.id }, { replace: true });
  },
  close() {
    if (history.state?.followsResults) history.back();
    else go({ ...currentView(), item: "" }, { replace: true });
  },
});

// The browser would restore the position before the results are there.
history.scrollRestoration = "manual";
addEventListener("popstate", async ({ state }) => {
  const staysOnResults = shown.address === addressOf({ ...currentView(), item: "" });
  await show();
  if (!staysOnResults) scrollTo(0, state?.scrollY ?? 0);
});

if (!location.search && matchMedia("(pointer: fine)").matches) box.focus();
show();
