"""The paper-recipe step at XMediaNet's shape, against plain PyTorch and on two workers. Needs only torch."""

import os
import tempfile
from collections.abc import Callable

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks import harness
from csan_dist.methods import csan
from csan_dist.methods.layers import shares_class
from csan_dist.methods.settings import Shape
from csan_dist.runtime.devices import local_device
from csan_dist.runtime.session import LOOPBACK
from csan_dist.training.gradient_trainer import Stepper
from csan_dist.training.group import WorkerGroup
from data_loaders.batching.batches import Batch
from data_loaders.batching.plan import Step
from data_loaders.datasets.items import MODALITIES, OTHER

SHAPE = Shape(dict(zip(MODALITIES, harness.XMEDIANET_DIMS, strict=True)), harness.XMEDIANET_CLASSES, False, 32_000)
SETTINGS = csan.CsanSettings.model_validate(csan.PAPER).for_data(SHAPE)
LR = 2e-4


def _model_and_batch(rows: int, device: torch.device) -> tuple[csan.Csan, Batch]:
    torch.manual_seed(0)
    model = csan.Csan(csan.Generators(SETTINGS, SHAPE), SETTINGS, SHAPE).to(device)
    labels = F.one_hot(torch.randint(SHAPE.classes, (rows,), device=device), SHAPE.classes).float()
    return model, Batch({m: torch.rand(rows, dim, device=device) for m, dim in SHAPE.dims.items()}, labels)


def plain_step(model: csan.Csan, lr: float) -> Callable[[Batch], Tensor]:
    """The same layers and losses, as a research script would train them: two passes and two default optimisers.

    The step returns the sum of the generators' and the discriminator's loss.
    """
    generators, settings, classifiers = model.embedder, model.settings, model.coupled_classifier
    assert classifiers
    judge = nn.Sequential(model.discriminator.hidden, nn.ReLU(), model.discriminator.output)
    if settings.ranking == "posterior":
        judge.append(nn.Softmax(dim=1))
    others = [parameter for name, parameter in model.named_parameters() if not name.startswith("discriminator")]
    generator_adam, judge_adam = (
        torch.optim.AdamW(group, lr, (settings.adam_beta1, settings.adam_beta2), weight_decay=settings.weight_decay)
        for group in (others, judge.parameters())
    )
    codes, dropout = dict(zip(MODALITIES, model.modality_codes, strict=True)), settings.dropout or 0.0

    def step(batch: Batch) -> Tensor:
        x, labels, probed = batch.features, batch.labels, slice(batch.leading(settings.probed))
        y = {o: generators.represent(x[o], o, dropout) for o in MODALITIES}
        paired = (y["image"] - y["text"]).norm() / len(labels)
        correlation = csan.correlation_loss(y["image"], y["text"], shares_class(labels))
        loss = settings.beta * (correlation + settings.chi * paired)
        for o in MODALITIES:
            semantic, own = generators.label_loss(F.dropout(y[o], dropout), labels).mean(), y[o][probed]
            fooling = (judge(own) - codes[OTHER[o]]).square().sum(dim=1).mean()
            coupled = model.couple(own, o)
            cross_r = F.l1_loss(coupled, x[o][probed]) + F.l1_loss(generators.represent(coupled, o), own)
            cross_s = (classifiers[o](coupled) - labels[probed]).norm(dim=1).mean()
            coupling = settings.cross_r * cross_r + settings.cross_s * cross_s
            loss = loss + (settings.adversarial * fooling + settings.alpha * semantic + coupling) / 2
        generator_adam.zero_grad()
        loss.backward()
        generator_adam.step()
        judge_adam.zero_grad()
        errors = [(judge(y[o][probed].detach()) - codes[o]).square().sum(dim=1).mean() for o in MODALITIES]
        judging = torch.stack(errors).mean()
        judging.backward()
        judge_adam.step()
        return loss.detach() + judging.detach()

    return step


def seconds_each(step: Callable[[], object], device: torch.device, repeats: int) -> float:
    """The median time of a short piece of work. A GPU is given many at once, as in training, and then waited for."""
    if device.type != "cuda":
        return harness.median_seconds(step, repeats, warm_up=2)

    def many() -> None:
        for _ in range(50):
            step()
        torch.cuda.synchronize()

    return harness.median_seconds(many, repeats) / 50


def time_plain(rows: int) -> float:
    device = local_device()
    model, batch = _model_and_batch(rows, device)
    step = plain_step(model, LR)
    return seconds_each(lambda: step(batch), device, 9)


def time_ours(rows: int, group: WorkerGroup | None = None, repeats: int = 9) -> float:
    group = group or WorkerGroup(local_device())
    model, batch = _model_and_batch(rows // group.size, group.device)
    places = np.arange(group.rank, rows, group.size)
    batch = Batch(batch.features, batch.labels, Step(places, places, [len(places)] * group.size))
    stepper = Stepper(model, SETTINGS, group)
    return seconds_each(lambda: stepper.step(batch, LR), group.device, repeats)


def count_flops(rows: int) -> int:
    """The products that our step really does, which are fewer than the plain step's."""
    from torch.utils.flop_counter import FlopCounterMode

    model, batch = _model_and_batch(rows, torch.device("cpu"))
    with FlopCounterMode(display=False) as counter:
        Stepper(model, SETTINGS, WorkerGroup(torch.device("cpu"))).backward(batch)
    return counter.get_total_flops()


def product_rate() -> float:
    device = local_device()
    left, right, out = torch.rand(3, 3072, 3072, device=device)
    return 2 * 3072**3 / seconds_each(lambda: torch.mm(left, right, out=out), device, 3)


def time_one_core_worker(rank: int, size: int, meeting: str) -> float:
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = LOOPBACK
    dist.init_process_group("gloo", f"file://{meeting}/{size}", rank=rank, world_size=size)
    return time_ours(1024, WorkerGroup(torch.device("cpu"), rank, size), repeats=3)


def main() -> None:
    plain, ours = (harness.in_fresh_process(timer, 100) for timer in (time_plain, time_ours))
    rate, peak = harness.in_fresh_process(count_flops, 100) / ours, harness.in_fresh_process(product_rate)
    seconds = {}
    with tempfile.TemporaryDirectory() as meeting:
        for size in (1, 2):
            with harness.fresh_processes(size) as pool:
                seconds[size] = max(pool.map(time_one_core_worker, range(size), [size] * size, [meeting] * size))
    on_gpu, speedup = torch.cuda.is_available(), seconds[1] / seconds[2]
    rows = [
        harness.target_row(
            f"Step at batch 100 on the {'GPU' if on_gpu else 'CPU'}, against plain PyTorch",
            plain / ours,
            f"{plain / ours:.2f}x ({ours * 1e3:.1f} ms against {plain * 1e3:.1f} ms)",
            at_least=3 if on_gpu else 1,
        ),
        harness.target_row(
            "Its share of a large fp32 product's rate",
            rate / peak,
            f"{rate / peak:.2f} ({rate / 1e9:.0f} of {peak / 1e9:.0f} GFLOP/s)",
            at_least=0.7,
        ),
        harness.target_row(
            "Two one-core workers against one, batch 1,024",
            speedup,
            f"{speedup:.2f}x ({1024 / seconds[2]:.0f} against {1024 / seconds[1]:.0f} pairs/s)",
            at_least=1.6,
        ),
    ]
    harness.print_table("Paper-recipe step", harness.TARGET_HEADER, rows)


if __name__ == "__main__":
    main()
