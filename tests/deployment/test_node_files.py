"""What the node image and the Kubernetes manifests promise. k8s/validate.sh checks that they are well formed."""

import re
import tomllib
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]


def test_the_node_image_has_every_extra_that_a_command_needs():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    (installed,) = re.findall(r"/opt/csan\[(.*)\]", (ROOT / "cluster" / "Dockerfile").read_text())
    assert set(installed.split(",")) == set(extras) - {"dev"}


@pytest.mark.parametrize("name", ["kuberay-operator", "kuberay"], ids=["Helm", "kustomize"])
def test_the_operator_may_reach_the_head_however_it_was_installed(name):
    labels = {"app.kubernetes.io/name": name, "app.kubernetes.io/component": "kuberay-operator"}
    policies = yaml.safe_load_all((ROOT / "k8s" / "namespace" / "network-policies.yaml").read_text())
    rules = next(policy for policy in policies if policy["metadata"]["name"] == "ray")["spec"]["ingress"]
    (operator,) = [peer for rule in rules for peer in rule["from"] if "namespaceSelector" in peer]
    assert operator["podSelector"]["matchLabels"].items() <= labels.items()


@pytest.mark.parametrize("job", ["train", "tune"])
def test_jobs_insist_on_gpus(job):
    (patch,) = yaml.safe_load((ROOT / "k8s" / job / "kustomization.yaml").read_text())["patches"]
    assert "--device gpu" in yaml.safe_load(patch["patch"])[-1]["value"]
