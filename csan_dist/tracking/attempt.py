"""One attempt at a run of any kind: its first start, or a later one under the same name."""

import logging
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from csan_dist.tracking.folder import RunFolder
from csan_dist.tracking.lease import LEASES, hold
from csan_dist.tracking.mirror import mirroring
from csan_dist.tracking.records import Outcome, Spec
from csan_dist.tracking.store import Store
from data_loaders.common import partials
from data_loaders.common.errors import redact

logger = logging.getLogger(__name__)

Cluster = TypeVar("Cluster")
# Importing MLflow takes seconds from a loop in the same process, and a short run would be over by then.
_MIRROR_DELAY_IN_PROCESS = 10.0


@contextmanager
def attempt(
    folder: RunFolder,
    wanted: Spec,
    store: Store | None,
    cluster: AbstractContextManager[Cluster] | None,
    experiment: str | None,
    register: str | None = None,
) -> Iterator[tuple[bool, Cluster | None]]:
    """Holds a run's folder for the length of a block, mirrors it to MLflow, and records the block's failure.

    Args:
        folder: The run. One that exists with other settings is refused.
        wanted: What the user asked for.
        store: The MLflow store, if there is one.
        cluster: Connects to Ray. It is entered only if there is work left to do, and before anything is written.
        experiment: The experiment's name, if the user gave one.
        register: The registered model's name, if the user gave one.

    Yields:
        Whether the run is unfinished, and what `cluster` gave if it was entered.
    """
    folder.refuse_other_than(wanted)
    with ExitStack() as stack:
        placement = (
            stack.enter_context(cluster) if cluster and not (folder.has_model() or folder.is_finished()) else None
        )
        lease = stack.enter_context(hold(folder.location))
        if folder.location.is_local:
            # Others may be writing their claims to the lease, but nothing else.
            partials.remove_within(Path(folder.location.path), except_in=LEASES)
        folder.adopt(wanted)
        folder.rename(experiment, register)
        is_due = not folder.is_finished()
        if is_due:
            logger.info("Recording in %s", folder.location)
            folder.set_outcome(None)
        stack.enter_context(mirroring(folder, store, first_after=0 if placement else _MIRROR_DELAY_IN_PROCESS))
        try:
            yield is_due, placement
        except BaseException as error:
            failed, cause = isinstance(error, Exception), redact(str(error)) or None
            with suppress(OSError):  # The cause may be the storage itself.
                # After a takeover, the outcome is the new holder's to write.
                if lease.is_held() and not folder.is_finished():
                    folder.set_outcome(Outcome(status="FAILED" if failed else "KILLED", time=time.time(), error=cause))
            raise
