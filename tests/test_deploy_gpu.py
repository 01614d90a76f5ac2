"""The images' linter, and what deploy/ changes for a GPU."""

import functools
import re
import sys
from pathlib import Path

import pytest
import yaml
from kubernetes_validate import validate

from adsight_export.engines import OLDEST_DRIVER
from helpers import ROOT, run

DEPLOY = ROOT / "deploy"


def lint(dockerfile):
    """By BuildKit's own rules, Hadolint's and ShellCheck's. The slow checks would ask a registry."""
    options = ["--no-config", "--slow-checks=off", "--fail-level=warning", f"--context={ROOT}"]
    return run(sys.executable, "-m", "tally_cli", "lint", *options, *dockerfile)


def test_the_dockerfiles_pass_a_linter_that_refuses_a_faulty_one():
    linted = lint(DEPLOY.glob("*Dockerfile"))
    assert linted.returncode == 0, linted.stdout
    Path("Dockerfile").write_text((DEPLOY / "Dockerfile").read_text().replace("EXPOSE", "RUN cd $HOME && ls\nEXPOSE"))
    assert lint(["Dockerfile"]).returncode == 1


@pytest.fixture(scope="module")
def on_gpu():
    """The objects by kind, after the patches, which only set values."""
    objects = {each["kind"]: each for each in yaml.safe_load_all((DEPLOY / "kubernetes/cpu/adsight.yaml").read_text())}
    for patch in yaml.safe_load((DEPLOY / "kubernetes/gpu/kustomization.yaml").read_text())["patches"]:
        for change in yaml.safe_load(patch["patch"]):
            *parents, key = (int(each) if each.isdigit() else each for each in change["path"].split("/")[1:])
            parent = functools.reduce(lambda node, name: node[name], parents, objects[patch["target"]["kind"]])
            assert change["op"] == ("replace" if key in parent else "add")
            parent[key] = change["value"]
    return objects


def test_a_rollout_needs_no_spare_gpu_and_outlasts_the_building_of_engines(on_gpu):
    assert validate(on_gpu["Deployment"], "1.34", strict=True)
    spec = on_gpu["Deployment"]["spec"]
    rollout, start_up = spec["strategy"]["rollingUpdate"], spec["template"]["spec"]["containers"][0]["startupProbe"]
    assert (
        rollout["maxSurge"] == 0 < rollout["maxUnavailable"] < on_gpu["HorizontalPodAutoscaler"]["spec"]["minReplicas"]
    )
    assert spec["progressDeadlineSeconds"] > start_up["periodSeconds"] * start_up["failureThreshold"]


def test_compose_and_kubernetes_limit_the_cores_alike(on_gpu):
    service = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["gpu"]
    quota = int(run("/bin/sh", "-c", f"echo {service['cpu_quota']}", env={}).stdout)
    (container,) = on_gpu["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert quota / service["cpu_period"] == int(container["resources"]["limits"]["cpu"])


def test_the_image_the_pod_and_the_docs_ask_for_the_same_driver(on_gpu):
    affinity = on_gpu["Deployment"]["spec"]["template"]["spec"]["affinity"]["nodeAffinity"]
    labelled, _ = affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    assert [(each["operator"], each["values"]) for each in labelled["matchExpressions"]] == [
        ("Gt", [str(OLDEST_DRIVER - 1)])
    ]
    for file in (DEPLOY / "Dockerfile", ROOT / "docs/gpu.md"):
        assert set(re.findall(r"driver(?:>=| )(\d+)", file.read_text())) == {str(OLDEST_DRIVER)}
