// A menu of values for each column that the index offers as a filter.

import { fromTemplate } from "./cards.js";

// A shorter list is quicker to read than to search.
const VALUES_WORTH_SEARCHING = 9;

const bar = document.querySelector("#filters");
const clear = document.querySelector("#clear-filters");
let drawn = "";

/** Calls `choose` with all the conditions whenever the user changes one. */
export function onFilterChange(choose) {
  bar.addEventListener("change", (event) => {
    if (event.target.type === "checkbox") choose([...bar.querySelectorAll(":checked")].map((box) => box.value));
  });
  clear.addEventListener("click", () => {
    bar.querySelector("summary").focus();
    choose([]);
  });
}

/** Shows the index's filters, with the conditions in `where` ticked. */
export function showFilters(offered, where) {
  const columns = new Map(Object.entries(offered).map(([column, values]) => [column, [...values]]));
  // A shared address may hold a condition that is not on offer. It must be seen, and be possible to take off.
  for (const condition of where) {
    const [column, ...rest] = condition.split("=");
    const values = columns.get(column) ?? [];
    if (!values.some(({ value }) => value === rest.join("="))) values.push({ value: rest.join("=") });
    columns.set(column, values);
  }
  // Drawing the same menus again would close the open one, and lose the keyboard's place.
  const content = JSON.stringify([...columns]);
  if (content !== drawn) bar.replaceChildren(...[...columns].map(([column, values]) => menuOf(column, values)));
  drawn = content;
  for (const filter of bar.children) tick(filter, where);
  clear.hidden = !where.length;
}

function menuOf(column, values) {
  const filter = fromTemplate("filter");
  filter.dataset.column = column;
  values.sort((one, other) => one.value.localeCompare(other.value, undefined, { numeric: true }));
  const options = values.map(({ value, count }) => {
    const option = fromTemplate("option");
    option.querySelector("input").value = `${column}=${value}`;
    option.querySelector(".value").textContent = value || "(empty)";
    option.querySelector(".count").textContent = count?.toLocaleString() ?? "";
    return option;
  });
  filter.querySelector(".options").append(...options);
  const finder = filter.querySelector("input");
  finder.hidden = values.length < VALUES_WORTH_SEARCHING;
  finder.addEventListener("input", () => {
    const wanted = finder.value.toLowerCase();
    options.forEach((option, at) => (option.hidden = !values[at].value.toLowerCase().includes(wanted)));
  });
  filter.addEventListener("toggle", () => {
    const room = innerWidth - filter.getBoundingClientRect().left;
    filter.classList.toggle("at-edge", room < filter.querySelector(".menu").offsetWidth);
  });
  return filter;
}

function tick(filter, where) {
  const chosen = [];
  for (const box of filter.querySelectorAll("[type=checkbox]")) {
    box.checked = where.includes(box.value);
    if (box.checked) chosen.push(box.nextElementSibling.textContent);
  }
  const { column } = filter.dataset;
  filter.querySelector("summary span").textContent = chosen.length ? `${column}: ${chosen.join(", ")}` : column;
  filter.classList.toggle("is-set", chosen.length > 0);
}

function closeUnlessInside(event) {
  const open = bar.querySelector("[open]");
  if (open && !open.contains(event.target)) open.open = false;
}

document.addEventListener("click", closeUnlessInside);
document.addEventListener("focusin", closeUnlessInside);
document.addEventListener("keydown", (event) => {
  const open = bar.querySelector("[open]");
  if (!open || event.key !== "Escape") return;
  open.open = false;
  open.querySelector("summary").focus();
});
