"""The blocking client: deadlines, retries and failover around gRPC calls, which waiting ads share."""

import itertools
import random
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np

from adsight.ads import ONE_PIXEL_GIF, Ad
from adsight.ensemble import MAX_REQUEST_ADS, Tensors, one_ad, status_name
from adsight.errors import AdsightError, ErrorCode, ScoringError
from adsight.images.pixels import Pixels
from adsight.scorer.base import ConcurrentScorer
from adsight.scorer.pickling import shared_in_process
from adsight.sources.limits import check_file_size
from adsight.steps.base import WANTED, Outcome, attempt, each_ad
from adsight_client.batches import FILE, batched_rows, joined_inputs
from adsight_client.tls import Tls

if TYPE_CHECKING:
    from adsight_client.replica import Replica

DEFAULT_SERVER = "127.0.0.1:8001"
DEFAULT_IN_FLIGHT = 16
DEFAULT_TIMEOUT_S = 60.0
DEFAULT_RETRIES = 10
FIRST_BACKOFF_S = 0.05
LONGEST_BACKOFF_S = 2.0
REQUESTS_A_REPLICA = 16


class Client(ConcurrentScorer):
    """Scores ads on one or more replicas. Make one in each process and keep it; threads may share it.

    `server` is `HOST:PORT`, several of those with commas, or a list. A name that resolves to several
    addresses is balanced over all of them. `in_flight` counts ads, and `timeout_s` covers all the tries for one ad.
    """

    def __init__(
        self,
        server: str | Sequence[str] = DEFAULT_SERVER,
        *,
        in_flight: int = DEFAULT_IN_FLIGHT,
        timeout_s: float = DEFAULT_TIMEOUT_S,
        retries: int = DEFAULT_RETRIES,
        tls: Tls | None = None,
    ) -> None:
        from adsight_client.replica import Replica  # Spares in-process scoring the import of gRPC.

        addresses = server.split(",") if isinstance(server, str) else server
        if not (addresses and in_flight >= 1 and 0 < timeout_s <= 86_400 and retries >= 0):
            raise AdsightError(
                "a client needs a server, at least 1 in flight, a timeout of up to a day and 0 or more retries"
            )
        self._settings = (tuple(addresses), in_flight, timeout_s, retries, tls)
        self._replicas = [Replica(address.strip(), tls) for address in addresses]
        count = sum(replica.count_hosts() for replica in self._replicas)
        # Each replica needs a second request to work on while the first one's answer travels.
        batch_size = max(1, min(in_flight // (2 * count), MAX_REQUEST_ADS))
        workers = min(in_flight, max(REQUESTS_A_REPLICA * count, in_flight // batch_size))
        super().__init__([each_ad(_as_file), self._send], workers, batch_size, in_flight)
        self._senders = ThreadPoolExecutor(in_flight, thread_name_prefix="adsight-send")
        self._turns = itertools.count()
        self._timeout_s = timeout_s
        self._retries = retries
        self._last_answer = 0.0
        self._all_down = False

    @property
    def model_id(self) -> str:
        outputs = self._infer(Ad(ONE_PIXEL_GIF).to_tensors(), ["model"], time.monotonic() + self._timeout_s)
        return outputs["model"].item().decode()

    def __reduce__(self) -> tuple[Any, ...]:
        return shared_in_process, (_reopen, *self._settings)

    def _release(self) -> None:
        self._senders.shutdown()
        for replica in self._replicas:
            replica.close()

    def _send(self, ads: list[Tensors]) -> list[Outcome]:
        """The server's whole pipeline, as a step of the client's."""
        batches, deadline = batched_rows(ads), time.monotonic() + self._timeout_s
        each = self._senders.map if len(batches) > 1 else map
        answers = each(lambda rows: self._request([ads[row] for row in rows], deadline), batches)
        outcomes = dict(zip(itertools.chain(*batches), itertools.chain(*answers), strict=True))
        return [outcomes[row] for row in range(len(ads))]

    def _request(self, ads: list[Tensors], deadline: float) -> list[Outcome]:
        names = ads[0][WANTED][0].tolist()
        if len(ads) == 1:  # With a status, a bad file's stand-in would go through the networks.
            return [attempt(self._infer, joined_inputs(ads), names, deadline)]
        status = status_name(names)
        outputs = attempt(self._infer, joined_inputs(ads), [*names, status], deadline)
        if not isinstance(outputs, ScoringError):
            faults = outputs.pop(status)[:, 0]
            return [
                ScoringError.parsed(text.decode()) if text else one_ad(outputs, row) for row, text in enumerate(faults)
            ]
        if outputs.code in (ErrorCode.UNAVAILABLE, ErrorCode.DEADLINE_EXCEEDED):
            return [outputs] * len(ads)
        return [self._request([ad], deadline)[0] for ad in ads]  # To find whose fault it was.

    def _infer(self, inputs: Tensors, output_names: Sequence[str], deadline: float) -> Tensors:
        started = time.monotonic()
        for replica in self._tries(deadline):
            try:
                outputs = replica.infer(inputs, output_names, deadline)
            except ScoringError as error:
                if error.code != ErrorCode.UNAVAILABLE:
                    raise
                refusal = error
            else:
                self._last_answer, self._all_down = time.monotonic(), False
                return outputs
        self._all_down = self._last_answer < started
        raise refusal

    def _tries(self, deadline: float) -> Iterator["Replica"]:
        """Every replica in turn, and again after each of a series of growing pauses."""
        first = next(self._turns) % len(self._replicas)
        replicas = self._replicas[first:] + self._replicas[:first]
        yield from replicas
        backoff_s = FIRST_BACKOFF_S
        for _ in range(self._retries):
            pause_s = backoff_s * random.uniform(0.5, 1)
            # Once nothing has answered for a whole series, ads fail at once; a long job would otherwise wait for days.
            if self._all_down or time.monotonic() + pause_s >= deadline:
                return
            time.sleep(pause_s)
            yield from replicas
            backoff_s = min(2 * backoff_s, LONGEST_BACKOFF_S)


def _as_file(ad: Tensors) -> Tensors:
    if not isinstance(pixels := ad["image"].item(), Pixels):
        return {FILE: ad["image"]}
    check_file_size(len(file := pixels.lossless_file()))
    return {FILE: np.array([[file]], object)}


def _reopen(addresses: Sequence[str], in_flight: int, timeout_s: float, retries: int, tls: Tls | None) -> Client:
    return Client(addresses, in_flight=in_flight, timeout_s=timeout_s, retries=retries, tls=tls)
