"""What each real process of test_workers.py does. Results go back through files."""

import numpy as np
import torch
import torch.distributed as dist

from csan_dist.evaluation.evaluator import Evaluator
from csan_dist.evaluation.protocols import Protocols
from csan_dist.methods import METHODS
from csan_dist.training.gradient_trainer import Stepper
from csan_dist.training.group import WorkerGroup
from csan_dist.training.loop import Training, load_data
from csan_dist.training.request import make_spec
from data_loaders.batching.batches import Batch
from data_loaders.batching.plan import Step
from data_loaders.datasets.reader import Dataset
from tests.evaluation.brute_force import plain_vectors

SHARES = {
    "even": {1: [12], 2: [6, 6], 3: [4, 4, 4]},
    "uneven": {1: [11], 2: [8, 3], 3: [7, 0, 4]},
}


def spec_for(dataset, method, recipe="default", *, noise=False, goal=None, **settings):
    wanted = {"hidden": 16, "epochs": 3, "batch_size": 25} | ({} if noise else {"dropout": 0}) | settings
    known = {key: value for key, value in wanted.items() if key in METHODS[method].settings.model_fields}
    return make_spec(dataset, method=method, recipe=recipe, goal=goal, settings=known)


def gradients(dataset, group, counts):
    """Of one global batch, with the terms that couple its rows made large."""
    method, spec = METHODS["csan"], spec_for(dataset, "csan", "paper", beta=1)
    data, settings = load_data(spec, dataset, group), method.settings(**spec.settings)
    torch.manual_seed(0)
    objective = method.objective(method.embedder(settings, data.shape), settings, data.shape)
    rows, start = sum(counts), sum(counts[: group.rank])
    mine = slice(start, start + counts[group.rank])
    features = {modality: torch.randn(rows, dim)[mine] for modality, dim in dataset.dims.items()}
    step = Step(np.arange(rows)[mine], np.arange(rows)[mine], counts)
    Stepper(objective, settings, group).backward(Batch(features, torch.eye(4)[torch.arange(rows) % 4][mine], step))
    return {name: parameter.grad for name, parameter in objective.named_parameters()}


def trained(dataset, group, spec, resident_bytes=None):
    data = load_data(spec, dataset, group, resident_bytes)
    training = Training(spec, data, 0)
    epochs = list(training)
    return {
        "losses": [epoch.losses for epoch in epochs],
        "val_score": [epoch.val_score for epoch in epochs],
        "state": dict(training.checkpoint().tensors),
        "share": data.plan.own_rows.tolist(),
    }


def resumed(dataset, group, spec):
    first = Training(spec, load_data(spec, dataset, group), 0)
    next(iter(first))
    second = Training(spec, load_data(spec, dataset, group), 0)
    second.restore(first.checkpoint())
    list(second)
    return dict(second.checkpoint().tensors)


def scored_by_all(dataset, group):
    """The plain features' recall, and their MAP against the database, with the queries shared among the workers."""
    protocols = Protocols(dataset, "test")
    evaluator = Evaluator(plain_vectors(dataset), slice(group.rank, None, group.size), group.sum)
    return evaluator.mean_recall(protocols.by_item()), evaluator.mean_average_precision(protocols.by_class())


def work(rank, size, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/meet-{size}", rank=rank, world_size=size)
    group = WorkerGroup(torch.device("cpu"), rank, size)
    dataset, tiny = Dataset.open(folder / "data"), Dataset.open(folder / "tiny")
    shared, unrelated = Dataset.open(folder / "shared"), Dataset.open(folder / "unrelated")
    noisy = spec_for(dataset, "csan", noise=True)
    results = {
        **{name: gradients(dataset, group, counts[size]) for name, counts in SHARES.items()},
        **{method: trained(dataset, group, spec_for(dataset, method)) for method in METHODS},
        "streamed": trained(dataset, group, spec_for(dataset, "csan"), resident_bytes=0),
        **{
            name: trained(data, group, spec_for(data, "csan", goal=goal))
            for name, (data, goal) in {"pair": (unrelated, "pair"), "both": (shared, "both")}.items()
        },
        "resumed both": resumed(shared, group, spec_for(shared, "csan", goal="both")),
        "tied": scored_by_all(Dataset.open(folder / "tied"), group),
        "one picks": group.from_first(lambda: f"picked by {rank}"),
        "tiny": trained(tiny, group, spec_for(tiny, "csan")),
        "noisy": trained(dataset, group, noisy),
        "resumed": resumed(dataset, group, noisy),
        **{f"resumed {method}": resumed(dataset, group, spec_for(dataset, method)) for method in METHODS},
    }
    torch.save(results, folder / f"{size}-{rank}.pt")
    dist.destroy_process_group()
