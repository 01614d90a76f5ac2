"""The files in deploy/, as far as they can be checked without Docker or a cluster."""

import argparse
import json
import os
import re
import sys
from pathlib import Path

import pytest
import yaml
from kubernetes_validate import validate

from adsight.triton.callers import CONNECTION_AGE_S
from adsight.triton.gate import DRAIN_S
from adsight.triton.guardian import GRACE_S
from adsight.triton.listener import Listener
from adsight_client import serve_command
from helpers import RECTANGLE, ROOT, metric, run
from over_http import http_for
from test_http_limits import BOUND_WITH_HTTP_MB

DEPLOY = ROOT / "deploy"
OBJECTS = {each["kind"]: each for each in yaml.safe_load_all((DEPLOY / "kubernetes/cpu/adsight.yaml").read_text())}


@pytest.mark.parametrize("kind", OBJECTS)
def test_each_object_fits_the_kubernetes_schema(kind):
    assert validate(OBJECTS[kind], "1.34", strict=True)


def test_the_compose_file_fits_its_schema_and_publishes_on_loopback_only():
    checked = run(
        sys.executable, "-m", "check_jsonschema", "--builtin-schema=vendor.compose-spec", DEPLOY / "compose.yaml"
    )
    assert checked.returncode == 0, checked.stdout
    for service in yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"].values():
        assert all(port.startswith("127.0.0.1:") for port in service["ports"])
        assert re.search(r"^USER [1-9]", (ROOT / service["build"]["dockerfile"]).read_text(), re.MULTILINE)


def test_the_service_is_headless_and_a_pod_outlasts_its_drain():
    pod = OBJECTS["Deployment"]["spec"]["template"]["spec"]
    assert OBJECTS["Service"]["spec"]["clusterIP"] == "None"
    assert pod["securityContext"]["runAsNonRoot"]
    drain_s = int(pod["containers"][0]["lifecycle"]["preStop"]["exec"]["command"][1])
    assert CONNECTION_AGE_S < drain_s < pod["terminationGracePeriodSeconds"] - DRAIN_S - GRACE_S


def test_the_pod_has_room_for_the_servers_bound():
    (container,) = OBJECTS["Deployment"]["spec"]["template"]["spec"]["containers"]
    limits = container["resources"]["limits"]
    assert limits["cpu"] == "2"
    assert 1024 * float(limits["memory"].removesuffix("Gi")) > BOUND_WITH_HTTP_MB


def test_the_probe_passes_only_while_ads_are_scored(server):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    absent = Listener(port=0).checked().address
    with http_for(server) as http:
        web = http.url.removeprefix("http://")
        pairs = [(server.address, web), (absent, web), (server.address, absent)]
        assert [run(DEPLOY / "probe.sh", *pair, env=environment).returncode for pair in pairs] == [0, 1, 1]


def test_both_images_serve_http_on_the_port_that_is_published_and_under_compose_only_to_loopback():
    serve_command.define(parser := argparse.ArgumentParser())
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    entrypoint = json.loads(re.search("ENTRYPOINT (.*)", (DEPLOY / "cpu.Dockerfile").read_text())[1])
    line = re.search(r"\nexec adsight serve (.*)", (DEPLOY / "serve-gpu.sh").read_text(), re.DOTALL)[1]
    on_gpu = run("/bin/sh", "-uc", f"models=m; echo {line}", env=services["gpu"]["environment"]).stdout.split()
    for arguments in map(parser.parse_args, (entrypoint[2:] + services["cpu"]["command"], on_gpu)):
        assert (arguments.host, arguments.http_name) == ("0.0.0.0", ["localhost"])
        port = arguments.http_port
        assert f"127.0.0.1:{port}:{port}" in services["cpu"]["ports"]
        assert port in [each["port"] for each in OBJECTS["Service"]["spec"]["ports"]]
        assert {"port": port} in OBJECTS["NetworkPolicy"]["spec"]["ingress"][0]["ports"]


def test_the_autoscalers_metrics_exist(server, client):
    client.score(RECTANGLE)
    (rule,) = yaml.safe_load((DEPLOY / "kubernetes/prometheus-adapter.yaml").read_text())["rules"]["custom"]
    assert rule["name"]["as"] == OBJECTS["HorizontalPodAutoscaler"]["spec"]["metrics"][0]["pods"]["metric"]["name"]
    queue, successes = re.findall(r"rate\((\w+)", rule["metricsQuery"])
    assert metric(server, rf'{queue}{{model="detector",version="1"}}') > 0
    assert metric(server, rf'{successes}{{model="adsight",version="1"}}') > 0
