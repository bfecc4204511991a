"""The same work on one, two and three real processes."""

import pytest
import torch

from csan_dist.methods import METHODS
from csan_dist.runtime.session import LOOPBACK
from tests.support import make_dataset
from tests.training.workers import SHARES, work


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """By worker count, then by rank."""
    folder = tmp_path_factory.mktemp("workers")
    make_dataset(folder / "data", unlabelled=9)  # Shards of 48, 48, 48 and 6 rows; 41 validation rows.
    make_dataset(folder / "tiny", rows=(20, 2, 4))  # One shard of two blocks: fewer than the workers.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", LOOPBACK)
        for size in (1, 2, 3):
            torch.multiprocessing.spawn(work, (size, folder), nprocs=size)
    return {size: [torch.load(folder / f"{size}-{rank}.pt") for rank in range(size)] for size in (1, 2, 3)}


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("shares", SHARES)
def test_one_global_batch_gives_the_same_gradients(results, size, shares):
    alone = results[1][0][shares]
    assert any(name.startswith("discriminator") for name in alone)
    assert all(gradient.abs().max() > 0 for gradient in alone.values())
    for worker in results[size]:
        torch.testing.assert_close(worker[shares], alone, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("case", [*METHODS, "tiny"])
def test_without_noise_any_worker_count_trains_the_same_model(results, size, case):
    alone, together = results[1][0][case], results[size][0][case]
    assert together["losses"] == [pytest.approx(losses, rel=1e-3, abs=1e-5) for losses in alone["losses"]]
    assert together["val_map"] == pytest.approx(alone["val_map"], abs=1e-3)


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("case", [*METHODS, "noisy", "tiny"])
def test_replicas_stay_identical(results, size, case):
    first, *others = (worker[case] for worker in results[size])
    for other in others:
        torch.testing.assert_close(other["state"], first["state"], rtol=0, atol=0)
        assert other["val_map"] == first["val_map"]


@pytest.mark.parametrize(("case", "rows"), [("csan", 141), ("tiny", 20)])
def test_shares_cover_the_labelled_rows_once(results, case, rows):
    shares = [row for worker in results[3] for row in worker[case]["share"]]
    assert sorted(shares) == results[1][0][case]["share"]
    assert len(shares) == rows


@pytest.mark.parametrize("size", [1, 2, 3])
def test_streaming_and_resuming_change_nothing(results, size):
    worker = results[size][0]
    torch.testing.assert_close(worker["streamed"]["state"], worker["csan"]["state"], rtol=1e-3, atol=1e-5)
    torch.testing.assert_close(worker["resumed"], worker["noisy"]["state"], rtol=0, atol=0)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_resumes_exactly(results, method):
    worker = results[2][0]
    torch.testing.assert_close(worker[f"resumed {method}"], worker[method]["state"], rtol=0, atol=0)
