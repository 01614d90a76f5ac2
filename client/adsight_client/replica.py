"""One gRPC call to one address, with whatever goes wrong turned into an error code."""

import re
import socket
import time
from collections.abc import Sequence
from pathlib import Path

import grpc

from adsight.ensemble import FAIL_ALONE, Tensors, status_name
from adsight.errors import AdsightError, ErrorCode, ScoringError
from adsight.triton.messages import SERVICE, outputs_of, request_of
from adsight.triton.status import StatusError
from adsight_client.tls import Tls

_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.lb_policy_name", "round_robin"),
    # gRPC's defaults would leave a restarted replica unused for up to two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    # Otherwise `https_proxy` would route ads through a web proxy, even those for loopback.
    ("grpc.enable_http_proxy", 0),
]


class Replica:
    def __init__(self, address: str, tls: Tls | None) -> None:
        if not re.fullmatch(r"(\[[\w:.]+\]|[\w.-]+):\d{1,5}", address):
            raise AdsightError(f"a server is HOST:PORT, such as 127.0.0.1:8001, not {address!r}")
        if tls and bool(tls.cert) != bool(tls.key):
            raise AdsightError("a client certificate needs both its certificate file and its key file")
        self._address = address
        if tls:
            ca, key, cert = (Path(file).read_bytes() if file else None for file in (tls.ca, tls.key, tls.cert))
            self._channel = grpc.secure_channel(address, grpc.ssl_channel_credentials(ca, key, cert), _CHANNEL_OPTIONS)
        else:
            self._channel = grpc.insecure_channel(address, _CHANNEL_OPTIONS)
        self._call = self._channel.unary_unary(SERVICE + "ModelInfer")

    def count_hosts(self) -> int:
        """How many servers share the name now. They listen on IPv4."""
        try:
            return len(socket.gethostbyname_ex(self._address.rpartition(":")[0])[2]) or 1
        except (OSError, UnicodeError):
            return 1

    def infer(self, inputs: Tensors, output_names: Sequence[str], deadline: float) -> Tensors:
        """`deadline` is on the clock of `time.monotonic`."""
        request = request_of(inputs, output_names)
        if status_name(output_names) in output_names:  # For a Triton with no gate.
            request.parameters[FAIL_ALONE].bool_param = True
        try:
            return outputs_of(self._call(request.SerializeToString(), timeout=deadline - time.monotonic()))
        except grpc.RpcError as error:
            code, details = error.code(), error.details() or ""
        if re.match(r"(\[.*?\] )?unexpected inference output", details):
            # As in a rollout, where another replica can score the ads.
            raise ScoringError(ErrorCode.UNAVAILABLE, f"{self._address} runs an older adsight; upgrade it")
        raise StatusError(code, details).coded(f"{self._address}: ")

    def close(self) -> None:
        self._channel.close()
