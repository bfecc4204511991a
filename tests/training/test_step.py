import copy
import warnings

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from csan_dist.methods import METHODS
from csan_dist.methods.settings import GradientSettings, Shape
from csan_dist.models.scoring import score_model
from csan_dist.training import memory
from csan_dist.training.cuda_graphs import CudaGraphs, ReplayedSteps
from csan_dist.training.errors import OutOfMemory
from csan_dist.training.gradient_trainer import Stepper
from csan_dist.training.group import WorkerGroup
from csan_dist.training.loop import Training, load_data
from csan_dist.training.optimiser import AdamW
from csan_dist.training.request import make_spec
from data_loaders.batching.batches import Batch
from tests.support import SMALL

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_adam_is_torchs_adamw():
    torch.manual_seed(0)
    ours = torch.nn.Linear(5, 3)
    theirs = copy.deepcopy(ours)
    adam, oracle = (
        AdamW(ours.parameters(), (0.5, 0.9), 0.1),
        torch.optim.AdamW(theirs.parameters(), 0.01, (0.5, 0.9), weight_decay=0.1),
    )
    for rows in torch.randn(5, 4, 5):
        for layer in (ours, theirs):
            layer.zero_grad()
            layer(rows).square().sum().backward()
        adam.step(0.01)
        oracle.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_rate_and_epochs_follow_the_batch_unless_given():
    def settings(**given):
        return METHODS["csan"].configure("default", given).for_data(Shape({"image": 9, "text": 9}, 5, False, 4000))

    usual, large = settings(), settings(batch_size=512)
    assert (large.lr, large.epochs) == (2 * usual.lr, 2 * usual.epochs)
    assert settings(batch_size=512, lr=1e-3, epochs=3).model_dump(include={"lr", "epochs"}) == {"lr": 1e-3, "epochs": 3}


def stepper_and_batches(dataset, device, **settings):
    spec, group = make_spec(dataset, settings=SMALL | settings), WorkerGroup(torch.device(device))
    data, method = load_data(spec, dataset, group), METHODS["csan"]
    chosen = method.settings(**spec.settings)
    torch.manual_seed(0)
    stepper = Stepper(method.objective(method.embedder(chosen, data.shape), chosen, data.shape), chosen, group)
    return stepper, data.shard.batches(data.plan.epoch(0, 1, 32))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_bfloat16_terms_are_close_to_float32s(dataset, device):
    exact, batches = stepper_and_batches(dataset, device, dropout=0, precision="float32")
    halved, _ = stepper_and_batches(dataset, device, dropout=0)
    halved._bfloat16 = True
    batch = next(batches)
    terms = halved.backward(batch)
    torch.testing.assert_close(terms, exact.backward(batch), rtol=0.05, atol=1e-3)
    assert not terms.equal(exact.backward(batch))


class TracedOnCpu:
    """Like a CUDA graph, torch's trace keeps Python's numbers and tensors' addresses, and refuses to read a value."""

    def __init__(self, state):
        self.state, self.replays = state, 0

    def warm_up(self, work):
        return work()

    def record(self, work):
        before = [tensor.clone() for tensor in self.state]
        with torch.random.fork_rng():
            traced = make_fx(work)()
        for tensor, value in zip(self.state, before, strict=True):
            tensor.copy_(value)  # Tracing does the work, which recording a graph does not.
        result = torch.empty(next(reversed(traced.graph.nodes)).args[0].meta["val"].shape)

        @torch.no_grad()
        def replay():
            self.replays += 1
            result.copy_(traced())

        return replay, result


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize(
    ("name", "goal"),
    [("csan", "both"), *((name, "class") for name, m in METHODS.items() if issubclass(m.settings, GradientSettings))],
)
def test_replayed_steps_are_the_plain_ones(name, goal, device):
    shape, group = Shape({"image": 6, "text": 5}, 3, False, 100, goal), WorkerGroup(torch.device(device))
    settings = METHODS[name].configure("default", {"precision": "float32"}).for_data(shape)
    method = METHODS[name].chosen_by(settings)

    def losses(is_replayed):
        torch.manual_seed(0)
        stepper = Stepper(method.objective(method.embedder(settings, shape), settings, shape), settings, group)
        traced = TracedOnCpu([*stepper.objective.state_dict().values(), *stepper.adam.state().values()])
        if is_replayed:
            stepper._replayed = ReplayedSteps(traced if device == "cpu" else CudaGraphs(group.device))
        terms = []
        for step, rows in enumerate([9, 9, 9, 9, 8, 9, 8, 9]):
            features = {modality: torch.randn(rows, dim, device=device) for modality, dim in shape.dims.items()}
            labels = torch.eye(3, device=device)[torch.randint(3, (rows,))]
            terms.append(stepper.step(Batch(features, labels), 2.0 ** -(5 + step % 3)))
        assert traced.replays == (3 if is_replayed and device == "cpu" else 0)
        return torch.stack(terms)

    torch.testing.assert_close(losses(True), losses(False))


@pytest.mark.parametrize(
    "message",
    ["CUDA error: out of memory", "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"],
)
def test_memory_that_cuda_itself_is_refused_counts_as_running_out(message):
    with pytest.raises(OutOfMemory), memory.naming_exhaustion():
        raise RuntimeError(message)


@needs_gpu
def test_a_share_of_a_gpu_holds_no_more_than_its_memory():
    device = torch.device("cuda", 0)
    try:
        allowed = memory.limit_gpu_memory(device, 0.25)
        torch.empty(allowed // 2, dtype=torch.uint8, device=device)
        with pytest.raises(OutOfMemory), memory.naming_exhaustion():
            torch.empty(2 * allowed, dtype=torch.uint8, device=device)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, device)


@needs_gpu
def test_steps_never_wait_for_the_gpu(dataset):
    stepper, batches = stepper_and_batches(dataset, "cuda")
    stepper.step(next(batches), 1e-3)
    with warnings.catch_warnings(record=True) as waits:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        for batch in batches:
            stepper.step(batch, 1e-3)
        during_steps = len(waits)
        torch.ones(1, device="cuda").item()  # One wait on purpose, which shows that the watch works.
        torch.cuda.set_sync_debug_mode("default")
    is_wait = ["called a synchronizing" in str(wait.message) for wait in waits]
    assert not any(is_wait[:during_steps]) and any(is_wait[during_steps:])


@needs_gpu
@pytest.mark.parametrize("method", METHODS)
def test_a_gpu_trains_a_model_that_scores_alike_on_the_cpu(dataset, method):
    spec = make_spec(dataset, method=method)
    training = Training(spec, load_data(spec, dataset, WorkerGroup(torch.device("cuda"))), 0)
    best = max(epoch.val_map for epoch in training)
    assert score_model(training.best_model(), dataset, "val").map == pytest.approx(best, abs=0.01)
