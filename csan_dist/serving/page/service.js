// Asks the service. Every address is relative, so that the page also works under a proxy's prefix.

/** A request that failed, with words for the user. `status` is 0 if the service did not answer. */
export class Failure extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

async function ask(route, parameters, options) {
  let response;
  try {
    response = await fetch(`${route}?${new URLSearchParams(parameters)}`, options);
  } catch {
    throw new Failure("The service did not answer. Check your connection.", 0);
  }
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  throw new Failure(answer?.detail ?? `The service answered with status ${response.status}.`, response.status);
}

/** What the index holds, and what it can be asked. */
export function fetchInfo(signal) {
  return ask("info", [], { signal });
}

/** One item, by its id. */
export function fetchItem(id, signal) {
  return ask("item", { id }, { signal });
}

/** The items that a view shows: a search's results, or with no query a sample of the index. */
export async function fetchItems(view, photo, signal) {
  const parameters = [["k", view.k], ...view.where.map((condition) => ["where", condition])];
  if (!(photo || view.like || view.text)) return ask("sample", parameters, { signal });
  parameters.push(["among", view.among]);
  if (view.like) parameters.push(["id", view.like], ["from", view.from]);
  else if (view.text) parameters.push(["text", view.text]);
  const found = await ask("search", parameters, photo ? { signal, method: "POST", body: photo } : { signal });
  return { items: found.results };
}

/** The address of an item's picture, "small" or "large". */
export function pictureOf(id, size = "small") {
  return `thumbnail?${new URLSearchParams({ id, size })}`;
}
