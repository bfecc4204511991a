"""Python runs this in every process of the autoscaled cluster's nodes, whose GPUs exist only in Ray's count.

While the file `$IMITATED_GPU_LOG` exists, torch seems able to use them. The work then runs on the CPU, and each worker
that asks for a GPU notes its node and the GPUs that Ray gave it.
"""

import os
from pathlib import Path

from csan_dist.runtime import devices

LOG = Path(os.environ["IMITATED_GPU_LOG"])


def can_use_gpu():
    return LOG.exists()


def local_device(device="auto"):
    import ray
    import torch

    if device == "gpu":
        with LOG.open("a") as log:
            print(ray.get_runtime_context().get_node_id(), len(ray.get_gpu_ids()), file=log)
    return torch.device("cpu")


devices.can_use_gpu, devices.local_device = can_use_gpu, local_device
