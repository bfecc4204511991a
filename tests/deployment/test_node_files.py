"""What the node image and the Kubernetes manifests promise. k8s/validate.sh checks that they are well formed."""

import re
import tomllib
from pathlib import Path

import pytest
import typer
import yaml

from csan_dist.cli.app import app
from csan_dist.serving.access import TOKEN_VARIABLE, Access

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


def test_the_search_pods_take_their_token_from_a_secret_and_accept_their_services_names():
    deployment = yaml.safe_load((ROOT / "k8s" / "search" / "deployment.yaml").read_text())
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    (token,) = [variable for variable in container["env"] if variable["name"] == TOKEN_VARIABLE]
    assert "secretKeyRef" in token["valueFrom"]
    arguments = [argument.replace("$(NAMESPACE)", "csan") for argument in container["args"]]
    options = typer.main.get_command(app).commands["serve"].make_context("serve", arguments).params
    assert options["port"] == container["ports"][0]["containerPort"]
    access = Access(options["host"], "a-token-from-the-secret", options["allow_host"])
    assert all(map(access.accepts_host, ["search:8000", "search.csan.svc:8000", "10.1.2.3:8000", "localhost:8000"]))
