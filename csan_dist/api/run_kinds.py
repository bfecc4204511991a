"""Opens a run folder as the kind of run that it holds."""

from csan_dist.clustering.records import ClusteringFolder
from csan_dist.tracking.folder import RunFolder
from csan_dist.training.records import TrainingFolder
from csan_dist.tuning.records import ComparisonFolder
from data_loaders.common.errors import UserError

_FOLDERS: dict[str, type[RunFolder]] = {
    "run": TrainingFolder,
    "campaign": TrainingFolder,
    "comparison": ComparisonFolder,
    "clustering": ClusteringFolder,
}


def of_its_kind(folder: RunFolder) -> RunFolder:
    """The same folder, which must exist, as the subclass that knows its schema."""
    if (kind := folder.kind()) not in _FOLDERS:
        raise UserError(f"{folder.location} is not a csan run.")
    return _FOLDERS[kind](folder.location)
