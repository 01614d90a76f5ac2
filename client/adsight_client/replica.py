"""One gRPC call to one address, with whatever goes wrong turned into an error code."""

import re
import time
from collections.abc import Sequence

from grpc import StatusCode
from tritonclient import grpc as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from adsight.ensemble import ENSEMBLE_NAME, Tensors
from adsight.errors import AdsightError
from adsight.triton.status import StatusError
from adsight_client.tls import Tls

_CHANNEL_OPTIONS = [
    # Naming any option drops tritonclient's own limits.
    ("grpc.max_send_message_length", triton.MAX_GRPC_MESSAGE_SIZE),
    ("grpc.max_receive_message_length", triton.MAX_GRPC_MESSAGE_SIZE),
    ("grpc.lb_policy_name", "round_robin"),
    # gRPC's defaults would leave a restarted replica unused for up to two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    # Otherwise `https_proxy` would route ads through a web proxy, even those for loopback.
    ("grpc.enable_http_proxy", 0),
]
_STATUSES = {str(status): status for status in StatusCode}


class _Triton(triton.InferenceServerClient):
    def __del__(self) -> None:
        """Its own prints a traceback if gRPC has gone first at exit. A channel frees itself."""


class Replica:
    def __init__(self, address: str, tls: Tls | None) -> None:
        if not re.fullmatch(r"(\[[\w:.]+\]|[\w.-]+):\d{1,5}", address):
            raise AdsightError(f"a server is HOST:PORT, such as 127.0.0.1:8001, not {address!r}")
        if tls and bool(tls.cert) != bool(tls.key):
            raise AdsightError("a client certificate needs both its certificate file and its key file")
        self._address = address
        files = {"root_certificates": tls.ca, "certificate_chain": tls.cert, "private_key": tls.key} if tls else {}
        self._triton = _Triton(address, ssl=bool(tls), channel_args=_CHANNEL_OPTIONS, **files)

    def infer(self, inputs: Tensors, output_names: Sequence[str], deadline: float) -> Tensors:
        """`deadline` is on the clock of `time.monotonic`."""
        sent = [
            triton.InferInput(name, values.shape, np_to_triton_dtype(values.dtype)).set_data_from_numpy(values)
            for name, values in inputs.items()
        ]
        wanted = [triton.InferRequestedOutput(name) for name in output_names]
        try:
            answer = self._triton.infer(ENSEMBLE_NAME, sent, outputs=wanted, client_timeout=deadline - time.monotonic())
        except InferenceServerException as error:
            status = _STATUSES.get(error.status(), StatusCode.UNKNOWN)
            raise StatusError(status, error.message()).coded(f"{self._address}: ") from None
        return {name: answer.as_numpy(name) for name in output_names}

    def close(self) -> None:
        self._triton.close()
