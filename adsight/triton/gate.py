"""The public gRPC port of `adsight serve`. It hands calls to Triton byte for byte.

The Triton 2.51 in the wheel crashes when a caller gives up just as its answer is ready
(github.com/triton-inference-server/server/issues/7368). The gate never passes a caller's
cancellation on. It also refuses overload before any image is read, and lets a stopping server
finish the ads that it has taken.
"""

import contextlib
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import grpc

from adsight.ads import MAX_FILE_BYTES
from adsight.errors import ErrorCode
from adsight.triton.listener import Listener
from adsight.triton.progress import Progress
from adsight.triton.repository import MAX_QUEUE

DRAIN_S = 10
STUCK_S = 300
CONNECTION_AGE_MS = 30_000
"""A client looks for new replicas only when a connection ends. Calls in flight still finish."""
STREAM_WINDOW = 8
"""Unanswered requests of one stream; further ones are left unread until there is room."""
# Room for a file at the limit with its boxes, and for one a little over it to get its error code.
MAX_REQUEST_BYTES = MAX_FILE_BYTES + 2**20

_SERVICE = "/inference.GRPCInferenceService/"
_REQUEST_FAULTS = (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.NOT_FOUND)
_QUESTIONS = {
    "/grpc.health.v1.Health/Check",
    *(_SERVICE + name for name in ("ServerLive", "ServerReady", "ServerMetadata")),
    *(_SERVICE + name for name in ("ModelReady", "ModelMetadata", "ModelConfig", "ModelStatistics")),
}


class Gate(grpc.GenericRpcHandler):
    def __init__(self, listener: Listener, triton_address: str) -> None:
        self.overload_refusals = 0
        self.progress = Progress()
        self._count_lock = threading.Lock()
        self._places = threading.Semaphore(MAX_QUEUE)
        self._triton = grpc.insecure_channel(triton_address, [("grpc.max_receive_message_length", -1)])
        options = [
            ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
            ("grpc.so_reuseport", 0),
            ("grpc.max_connection_age_ms", CONNECTION_AGE_MS),
        ]
        self._server = grpc.server(ThreadPoolExecutor(MAX_QUEUE + 8), [self], options=options)
        if listener.tls_cert and listener.tls_key:
            client_ca = listener.tls_client_ca.read_bytes() if listener.tls_client_ca else None
            identity = (listener.tls_key.read_bytes(), listener.tls_cert.read_bytes())
            credentials = grpc.ssl_server_credentials([identity], client_ca, require_client_auth=bool(client_ca))
            self._server.add_secure_port(listener.address, credentials)
        else:
            self._server.add_insecure_port(listener.address)
        self._server.start()

    def service(self, call: grpc.HandlerCallDetails) -> grpc.RpcMethodHandler:
        """Single requests are taken as streams of one, which leaves them unread until they have a place."""
        if call.method == _SERVICE + "ModelInfer":
            return grpc.stream_unary_rpc_method_handler(self._infer)
        if call.method == _SERVICE + "ModelStreamInfer":
            return grpc.stream_stream_rpc_method_handler(self._infer_stream)
        if call.method in _QUESTIONS:
            return grpc.unary_unary_rpc_method_handler(
                lambda request, context: self._forward(call.method, request, context)
            )
        return grpc.stream_unary_rpc_method_handler(_refuse_closed_api)

    def close(self) -> None:
        """Refuses new calls at once, and gives those in flight time to finish."""
        self._server.stop(0 if self.progress.has_stalled() else DRAIN_S).wait()
        self._triton.close()

    def _infer(self, requests: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        with self._place(context):
            request = next(requests, b"")
            with self.progress.waiting():
                return self._forward(_SERVICE + "ModelInfer", request, context)

    def _infer_stream(self, requests: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        window = threading.Semaphore(STREAM_WINDOW)

        def until_the_caller_leaves() -> Iterator[bytes]:
            with contextlib.suppress(grpc.RpcError):
                for request in requests:
                    if not window.acquire(timeout=STUCK_S):
                        return
                    yield request

        with self._place(context), _passing_on_errors(context):
            responses = self._triton.stream_stream(_SERVICE + "ModelStreamInfer")(until_the_caller_leaves())
            try:
                for response in responses:
                    window.release()
                    yield response
            except GeneratorExit:
                for _ in responses:  # Dropping the call unfinished would cancel it.
                    window.release()
                raise

    def _forward(self, method: str, request: bytes, context: grpc.ServicerContext) -> bytes:
        with _passing_on_errors(context):
            return self._triton.unary_unary(method)(request, timeout=STUCK_S)

    @contextlib.contextmanager
    def _place(self, context: grpc.ServicerContext) -> Iterator[None]:
        if not self._places.acquire(blocking=False):
            with self._count_lock:
                self.overload_refusals += 1
            context.abort(grpc.StatusCode.UNAVAILABLE, f"the server already holds {MAX_QUEUE} requests; try again")
        try:
            yield
        finally:
            self._places.release()


@contextlib.contextmanager
def _passing_on_errors(context: grpc.ServicerContext) -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        if error.code() in _REQUEST_FAULTS or f"{ErrorCode.INTERNAL}: " in error.details():
            context.abort(error.code(), error.details())
        # The rest come from a lost step or connection. Another replica can score the ad, and their text names paths.
        context.abort(grpc.StatusCode.UNAVAILABLE, "the server is busy or stopping; try again")


def _refuse_closed_api(_: Iterator[bytes], context: grpc.ServicerContext) -> None:
    context.abort(
        grpc.StatusCode.PERMISSION_DENIED, "this server offers only inference, health, metadata and statistics"
    )
