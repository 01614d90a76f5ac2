"""Real servers on loopback for the tests and benchmarks of sources: the web, S3, Google Cloud Storage and Ray."""

import functools
import json
import os
import secrets
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple

import psutil

LOOPBACK = "127.0.0.1"
START_S = 120
_RAY_NODES = """
import signal, sys
from ray.cluster_utils import Cluster
port, head_cpus, *others_cpus = map(int, sys.argv[1:])
each = {"num_gpus": 0, "object_store_memory": 2**28, "node_ip_address": "127.0.0.1", "include_dashboard": False}
cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": head_cpus, "gcs_server_port": port, **each})
for cpus in others_cpus:
    cluster.add_node(num_cpus=cpus, **each)
print("all nodes are up")
signal.pause()
"""


class Files(SimpleHTTPRequestHandler):
    """Keeps connections open, as a CDN does. It serves no ranges."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def web_server(folder: Path, handler: type[Files] = Files, tls: ssl.SSLContext | None = None) -> Iterator[str]:
    class Server(ThreadingHTTPServer):
        request_queue_size = 64

        def handle_error(self, *_: Any) -> None:
            """A client that has read enough hangs up."""

    with Server((LOOPBACK, 0), functools.partial(handler, directory=str(folder.resolve()))) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"{'https' if tls else 'http'}://{LOOPBACK}:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def s3_server() -> Iterator[dict[str, str]]:
    """moto. Yields the variables that send a client there, and keep it from looking for credentials elsewhere."""
    port = _free_port()
    environment = {
        "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://{LOOPBACK}:{port}",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    with _running(["-m", "moto.server", "--host", LOOPBACK, "--port", port], environment, port):
        yield environment


@contextmanager
def gcs_server(bucket: str) -> Iterator[dict[str, str]]:
    """As `s3_server`. gcsfs would otherwise ask Google what kind of bucket it is, and which machine this is."""
    port = _free_port()
    environment = {
        "STORAGE_EMULATOR_HOST": f"http://{LOOPBACK}:{port}",
        "FSSPEC_GS": json.dumps({"token": "anon"}),
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        "GCE_METADATA_HOST": f"{LOOPBACK}:{port}",
        "NO_GCE_CHECK": "true",
    }
    options = ["--host", LOOPBACK, "--port", port, "--in-memory", "--default-bucket", bucket]
    with _running(["-m", "gcp_storage_emulator", "start", *options], environment, port):
        yield environment


class RayCluster(NamedTuple):
    address: str
    environment: dict[str, str]
    nodes: list[psutil.Process]


@contextmanager
def ray_cluster(cpus_by_node: list[int], variables: Mapping[str, str] = {}) -> Iterator[RayCluster]:
    """The first node is the head. A job needs the cluster's `environment` too."""
    port = _free_port()
    with tempfile.TemporaryDirectory(prefix="ray") as home:
        # Even with usage statistics off, a head without this file asks the clouds' metadata addresses where it runs,
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = {
            **variables,
            "HOME": home,
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", os.path.expanduser("~/.cache")),
            "RAY_TMPDIR": home,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "nowhere",  # and it reports that they are off.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this keeps Ray to loopback.
        }
        with _running(["-c", _RAY_NODES, port, *cpus_by_node], environment, "all nodes are up") as host:
            raylets = [each for each in psutil.Process(host.pid).children() if each.name() == "raylet"]
            yield RayCluster(f"{LOOPBACK}:{port}", environment, sorted(raylets, key=psutil.Process.create_time))


def kill(process: psutil.Process) -> None:
    """With all that it started, and without warning, as a machine is lost."""
    for member in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            member.kill()


@contextmanager
def _running(arguments: list[Any], environment: dict[str, str], sign: int | str) -> Iterator[subprocess.Popen]:
    """It has started when it listens on the port `sign`, or has printed those words."""
    with tempfile.NamedTemporaryFile() as log:
        command = [sys.executable, "-u", *map(str, arguments)]
        process = subprocess.Popen(command, env=os.environ | environment, stdout=log, stderr=log)
        try:
            deadline, printed = time.monotonic() + START_S, Path(log.name).read_text
            while not (_listens(sign) if isinstance(sign, int) else sign in printed()):
                assert process.poll() is None, printed()
                assert time.monotonic() < deadline, printed()
                time.sleep(0.05)
            yield process
        finally:
            if process.poll() is None:
                kill(psutil.Process(process.pid))
                process.wait()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return not probe.connect_ex((LOOPBACK, port))


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return listener.getsockname()[1]
