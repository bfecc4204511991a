"""Placement and the fan-out, on a real private Ray of two CPUs that also counts a GPU."""

import dataclasses
import logging
import os
import signal
import time
from contextlib import closing

import psutil
import pytest
import ray
import torch

from csan_dist import UserError
from csan_dist.runtime import devices, nodes
from csan_dist.runtime.distributed import run_on_workers
from csan_dist.runtime.fan_out import MAX_RETRIES, fan_out
from csan_dist.runtime.placement import placed
from csan_dist.runtime.session import environment, ray_session
from csan_dist.runtime.shared_files import SharedFiles
from data_loaders.common.storage import Location
from tests.support import wait_for


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with environment({"RAY_OVERRIDE_RESOURCES": '{"CPU": 2, "GPU": 1}'}), ray_session():
        yield


def results_of(work, items, workers=2, files=None):
    with placed((workers, workers), "cpu", files) as placement, closing(fan_out(work, items, placement)) as results:
        return [result for _, result in sorted(results)]


@pytest.mark.parametrize(
    ("is_usable", "workers", "device", "chosen", "message"),
    [
        (True, 1, "auto", "gpu", "Using GPUs: torch can use the 1 that Ray has"),
        (True, 2, "auto", "cpu", "Using CPUs: 2 workers need 2 GPUs, and Ray has 1"),
        (False, 1, "auto", "cpu", "Using CPUs: torch finds no CUDA GPU"),
        (True, 1, "cpu", "cpu", "Using CPUs: --device cpu was given"),
        (True, 1, "gpu", "gpu", "Using GPUs: --device gpu was given"),
    ],
)
def test_gpus_are_taken_only_if_torch_can_use_enough(is_usable, workers, device, chosen, message, monkeypatch, caplog):
    monkeypatch.setattr(devices, "can_use_gpu", lambda: is_usable)
    with caplog.at_level(logging.INFO, "csan_dist"), placed((workers, workers), device) as placement:
        assert (placement.device, "GPU" in placement.resources) == (chosen, chosen == "gpu")
    assert message in caplog.text


@pytest.mark.parametrize(
    ("is_usable", "workers", "device", "message"),
    [
        (False, 1, "gpu", "torch finds no CUDA GPU"),
        (True, 2, "gpu", "2 workers need 2 GPUs, but the cluster has at most 1"),
        (True, 3, "auto", "3 workers need 3 CPUs, but the cluster has at most 2"),
    ],
)
def test_a_private_cluster_refuses_what_it_lacks_without_waiting(is_usable, workers, device, message, monkeypatch):
    monkeypatch.setattr(devices, "can_use_gpu", lambda: is_usable)
    with pytest.raises(UserError, match=message), placed((workers, workers), device):
        pass


def test_workers_can_share_out_the_cpus():
    for workers, cpus in {(1, 1): 2, (2, 2): 1, (1, 8): 1}.items():
        with placed(workers, "cpu") as placement:
            assert placement.sharing_all_cpus().cpus_per_worker == cpus


def test_a_gpus_worker_gets_the_cpus_that_go_with_it_and_as_many_threads(monkeypatch):
    monkeypatch.setattr(devices, "can_use_gpu", lambda: True)
    with placed((1, 1), "gpu") as placement:
        assert placement.with_gpu_share(0.5).resources == {"CPU": 1, "GPU": 0.5}
        with closing(fan_out(lambda _: torch.get_num_threads(), [0], placement)) as results:
            assert list(results) == [(0, 2)]

        sizes = [{"CPU": 0}, {"CPU": 48, "GPU": 4}, {"CPU": 64, "GPU": 4}, {"CPU": 2}]
        monkeypatch.setattr(nodes, "live_nodes", lambda: [{"Resources": size} for size in sizes])
        shared = dataclasses.replace(placement, is_private=False)
        assert [shared.with_gpu_share(share).cpus_per_worker for share in (1, 0.25, 0.05)] == [4, 3, 1]
        assert shared.sharing_all_cpus().cpus_per_worker == 12
        assert nodes.room_for(shared.sharing_all_cpus().resources) == 8, "no GPU is left without CPUs"
        assert nodes.room_for(shared.with_gpu_share(0.4).resources) == 16, "two such shares fit on each GPU"


def test_each_item_is_done_once_by_processes_that_are_reused():
    squares, processes = zip(*results_of(lambda number: (number**2, os.getpid()), range(50)), strict=True)
    assert list(squares) == [number**2 for number in range(50)]
    assert len(set(processes) - {os.getpid()}) in (1, 2)
    assert results_of(abs, []) == []


def test_an_error_for_the_user_arrives_unwrapped_and_is_not_retried(tmp_path):
    def refuse(_):
        (tmp_path / str(os.getpid())).touch()
        raise UserError("Mend this.")

    with pytest.raises(UserError) as refusal:
        results_of(refuse, range(5), workers=1)
    assert (type(refusal.value), str(refusal.value), len(list(tmp_path.iterdir()))) == (UserError, "Mend this.", 1)


def test_an_item_outlives_its_worker_but_not_for_ever(tmp_path):
    def die_at_first(deaths):
        if len(list(tmp_path.iterdir())) < deaths:
            (tmp_path / str(os.getpid())).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return deaths

    with pytest.raises(UserError, match=f"lost {MAX_RETRIES + 1} times"):
        results_of(die_at_first, [1, 99], workers=1)
    assert len(list(tmp_path.iterdir())) == 1 + MAX_RETRIES + 1


def test_closing_ends_a_busy_worker_and_frees_its_cpu():
    with placed((1, 1), "cpu") as placement:
        results = fan_out(lambda seconds: time.sleep(seconds) or os.getpid(), [0, 3600], placement)
        _, process = next(results)
        results.close()
    wait_for(lambda: not psutil.pid_exists(process) and ray.available_resources().get("CPU") == 2)


def test_a_worker_that_cannot_see_the_run_refuses_to_work(tmp_path):
    with pytest.raises(UserError, match="cannot see the storage"):
        results_of(abs, [1], workers=1, files=SharedFiles(Location.of(tmp_path / "run"), []))


@pytest.mark.slow
def test_a_group_uses_gloo_and_is_not_restarted_after_an_error_that_would_repeat(tmp_path):
    def work(device, rank, size):
        total = torch.tensor(rank + 1)
        with (tmp_path / "calls").open("a") as calls:
            print(device, torch.distributed.get_backend(), file=calls)
        torch.distributed.all_reduce(total)
        if rank == size - 1:
            raise UserError(f"The sum is {total}.")
        torch.distributed.barrier()  # The other worker waits in vain, as it would in the middle of a step.

    with placed((2, 2), "auto") as placement, pytest.raises(UserError) as refusal:
        run_on_workers(work, placement, "run", Location.of(tmp_path / "ray"))
    assert str(refusal.value) == "The sum is 3."
    assert (tmp_path / "calls").read_text().splitlines() == ["cpu gloo"] * 2
