// Photos that the user chooses, drops or pastes. An address cannot hold one, so the tab keeps it under a key.

// Enough for the Back button, while a long visit's photos do not pile up.
const PHOTOS_KEPT = 20;

const kept = new Map();

/** The photo with this key, as `{file, preview}`, if this tab still has it. */
export function photoOf(key) {
  return kept.get(key);
}

/** Calls `search` with a photo's key whenever the user gives one. */
export function onPhoto(search) {
  const chooser = document.querySelector("#photo");
  const target = document.querySelector("#drop");
  const take = (file) => file && search(keep(file));
  const holdsFile = (event) => event.dataTransfer.types.includes("Files");

  document.querySelector("#choose-photo").addEventListener("click", () => chooser.click());
  chooser.addEventListener("change", () => {
    take(chooser.files[0]);
    chooser.value = ""; // Or choosing the same file again would be no change.
  });
  document.addEventListener("paste", (event) => {
    // Text copied from an office program comes with a picture of itself.
    const { files, types } = event.clipboardData;
    if (!files.length || types.includes("text/rtf")) return;
    event.preventDefault();
    take(files[0]);
  });
  document.addEventListener("dragover", (event) => {
    if (!holdsFile(event)) return;
    event.preventDefault();
    target.hidden = false;
  });
  target.addEventListener("dragleave", () => (target.hidden = true));
  document.addEventListener("drop", (event) => {
    target.hidden = true;
    if (!holdsFile(event)) return;
    event.preventDefault();
    take(event.dataTransfer.files[0]);
  });
}

function keep(file) {
  const key = Math.random().toString(36).slice(2, 8);
  kept.set(key, { file, preview: URL.createObjectURL(file) });
  if (kept.size > PHOTOS_KEPT) {
    const [[oldest, { preview }]] = kept;
    URL.revokeObjectURL(preview);
    kept.delete(oldest);
  }
  return key;
}
