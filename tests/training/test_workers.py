"""The same work on one, two and three real processes."""

import pytest
import torch

from csan_dist.methods import METHODS
from csan_dist.runtime.session import LOOPBACK
from tests.evaluation import brute_force
from tests.support import make_captioned, make_dataset
from tests.training.workers import SHARES, work

TIED = brute_force.tied_items(seed=0, test=14, database=9)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """By worker count, then by rank."""
    folder = tmp_path_factory.mktemp("workers")
    make_dataset(folder / "data", unlabelled=9)  # Shards of 48, 48, 48 and 6 rows; 41 validation rows.
    make_dataset(folder / "tiny", rows=(20, 2, 4))  # One shard of two blocks: fewer than the workers.
    make_dataset(folder / "shared", pairs=make_captioned(rows=(100, 23, 4)))
    make_dataset(
        folder / "unrelated", pairs=make_captioned(rows=(100, 23, 4), dims=(9, 12), shared=False, labelled=False)
    )
    make_dataset(folder / "tied", pairs=TIED)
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
@pytest.mark.parametrize("case", [*METHODS, "tiny", "pair", "both"])
def test_without_noise_any_worker_count_trains_the_same_model(results, size, case):
    alone, together = results[1][0][case], results[size][0][case]
    assert together["losses"] == [pytest.approx(losses, rel=1e-3, abs=1e-5) for losses in alone["losses"]]
    assert together["val_score"] == pytest.approx(alone["val_score"], abs=1e-3)


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("case", [*METHODS, "noisy", "tiny", "pair", "both"])
def test_replicas_stay_identical(results, size, case):
    first, *others = (worker[case] for worker in results[size])
    for other in others:
        torch.testing.assert_close(other["state"], first["state"], rtol=0, atol=0)
        assert other["val_score"] == first["val_score"]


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


@pytest.mark.parametrize("method", [*METHODS, "both"])
def test_every_method_resumes_exactly(results, method):
    worker = results[2][0]
    torch.testing.assert_close(worker[f"resumed {method}"], worker[method]["state"], rtol=0, atol=0)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_recall_and_map_against_a_database_equal_brute_force_on_every_worker(results, size):
    expected = brute_force.scores(TIED)
    for worker in results[size]:
        recall, maps = worker["tied"]
        assert recall == pytest.approx(expected["mean_recall"], abs=1e-12)
        assert maps == pytest.approx({name: expected[f"map_{name}"] for name in ("i2t", "t2i")}, abs=1e-12)


def test_the_first_worker_picks_for_all(results):
    assert [worker["one picks"] for worker in results[3]] == ["picked by 0"] * 3
