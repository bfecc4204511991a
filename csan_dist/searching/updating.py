"""Replaces an index's current version with the next.

The new files get new names, and `index.json` is replaced last and in one step. So a reader, on a disk or an object
store, finds the old version or the new one, and an update that is killed leaves only files that nothing lists.
"""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from csan_dist.searching.card import CARD, DATA_FILE, IndexCard, Source
from csan_dist.searching.differences import Differences
from csan_dist.searching.gallery_items import Gallery, Indexer
from csan_dist.searching.version import Version
from csan_dist.searching.writing import VersionWriter, check_gallery
from csan_dist.tracking import lease
from data_loaders.common import partials
from data_loaders.common.errors import UserError
from data_loaders.common.storage import Location

logger = logging.getLogger(__name__)

_WAITING_SECONDS = 0.5  # Between two looks at whether another update has ended.


@dataclass(frozen=True)
class Update:
    """The right to replace an index's current version."""

    old: Version
    """That version."""
    hold: lease.Lease
    """Keeps other updates waiting."""

    def commit(
        self,
        indexer: Indexer,
        gallery: Gallery,
        source: Source,
        *,
        approximate: bool = False,
        force: bool = False,
    ) -> IndexCard:
        """Makes a gallery the current version. If it differs in nothing, nothing is written.

        Args:
            indexer: The model, and `old`.
            gallery: All items of the new version.
            source: What the gallery was read from.
            approximate: Whether to add an approximate index, if there is none.
            force: Whether to remove items even where that looks like an accident.

        Returns:
            What describes the index now, with the `changes` that this call made.
        """
        old = self.old.card
        check_gallery(gallery, indexer.model)
        differences = Differences(self.old, gallery)
        if not force:
            differences.refuse_accidents()
        writer = VersionWriter(indexer, gallery)
        encoded = {str(modality): revision.embedded for modality, revision in writer.revisions.items()}
        changes = differences.changes(indexer.known, writer.fingerprints, encoded)
        is_approximate = approximate or bool(old.approximate_recall)
        answers_differ = changes.total or differences.is_reordered or is_approximate != bool(old.approximate_recall)
        notes = (source, gallery.left_out, gallery.stale, writer.fingerprints.stamps)
        if not answers_differ and notes == (old.source, old.left_out, old.stale, indexer.known.stamps):
            return old.model_copy(update={"changes": changes})

        card = writer.write(self.old.location, old.model, source, is_approximate=is_approximate)
        retired = [name for name in old.files if name not in card.files]
        history = {"version": old.version + bool(answers_differ), "changes": changes, "retired_files": retired}
        card = card.model_copy(update=history)
        self.old.snapshot.check_mapped()
        if not (self.hold.is_held() and self.old.is_current()):
            raise UserError(f"Another process has changed {self.old.location} meanwhile. Run the update again.")
        (self.old.location / CARD).write_json(card.model_dump(), durable=True)
        with suppress(OSError):  # The update has succeeded, and the next one clears what this one could not.
            self.clear_away(card)
        return card

    def clear_away(self, card: IndexCard) -> None:
        """Deletes the data files that neither this version nor the one before it lists."""
        folder, wanted = self.old.location, {*card.files, *card.retired_files}
        unwanted = [name for name in folder.names() if re.fullmatch(DATA_FILE, name) and name not in wanted]
        if unwanted and self.hold.is_held():  # Checked after listing, so that no successor's files can be among them.
            for name in unwanted:
                (folder / name).delete()
        if folder.is_local:
            partials.remove_beside(Path(folder.path, CARD))


@contextmanager
def updating(index: Location) -> Iterator[Update]:
    """Waits until no other process updates an index, and keeps others waiting for the length of a block.

    Args:
        index: The index's folder.
    """
    Version.open(index)  # Leave no lease in a folder that is no index.
    with ExitStack() as stack:
        hold, has_said = None, False
        while hold is None:
            try:
                hold = stack.enter_context(lease.hold(index))
            except lease.InUse as error:
                if not has_said:
                    logger.info("%s Waiting for its update to end.", error)
                has_said = True
                time.sleep(_WAITING_SECONDS)
        update = Update(Version.open(index), hold)
        update.clear_away(update.old.card)
        yield update


def source_of(version: Version) -> Source:
    """What an index was made from. One of format 1 does not say, but its items show the splits and the modality."""
    modalities = version.card.modalities
    return version.card.source or Source(
        splits=[split for split in dict.fromkeys(version.items.values("split")) if split],
        modality=modalities[0] if len(modalities) == 1 else None,
    )
