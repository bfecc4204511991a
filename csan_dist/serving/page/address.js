// A view is all that the page shows, and the address holds it. So a link shares it, and Back restores it.

/** Results on a page. It fills the last row of the grids of a phone and of a laptop, which have 2 and 5 columns. */
export const PAGE_SIZE = 30;

/** The view with no query and no filter. */
export const START = {
  text: "", // A sentence.
  like: "", // The id of an item to find more like.
  from: "", // Whether that item's "image" or its "text" asks.
  photo: "", // The key under which this tab keeps an uploaded photo.
  among: "", // Whether to find an "image" or a "text".
  where: [], // Filters, each as COLUMN=VALUE.
  k: PAGE_SIZE,
  item: "", // The id of the result whose details are open.
};

/** The view that the address bar names. */
export function currentView() {
  return viewAt(location);
}

/** The view that a link or a location names. */
export function viewAt({ search }) {
  const parameters = new URLSearchParams(search);
  const view = Object.fromEntries(Object.keys(START).map((name) => [name, parameters.get(name) ?? ""]));
  return { ...view, where: parameters.getAll("where"), k: Number.parseInt(view.k, 10) || PAGE_SIZE };
}

/** The address of a view. It leaves out whatever is as at the start. */
export function addressOf(view) {
  const parameters = new URLSearchParams();
  for (const [name, value] of Object.entries(view)) {
    if (value !== START[name]) [value].flat().forEach((one) => parameters.append(name, one));
  }
  const query = parameters.toString();
  return query ? `?${query}` : "./";
}

/** A view with another query, which keeps the filters. */
export function withQuery(view, query) {
  return { ...START, where: view.where, among: view.among, ...query };
}
