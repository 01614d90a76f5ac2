"""Downloads ads while earlier ones are scored."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from adsight.ads import Ad
from adsight.sources.locations import is_path
from adsight.sources.reading import Fetched, read_file

FETCHED_AHEAD = 16


def fetched_ahead(ads: Iterable[Ad], wanted: Callable[[Ad], bool] = bool) -> Generator[Ad, None, None]:
    """The same ads in order, and never waits. Up to `FETCHED_AHEAD` are held back while downloads run."""
    held: deque[Ad] = deque()
    pool = ThreadPoolExecutor(FETCHED_AHEAD, thread_name_prefix="adsight-fetch")
    try:
        for ad in ads:
            if isinstance(ad.image, str) and not is_path(ad.image) and wanted(ad):
                ad = replace(ad, image=Fetched(ad.image, pool.submit(read_file, ad.image)))
            held.append(ad)
            first = held[0].image
            if len(held) > FETCHED_AHEAD or not isinstance(first, Fetched) or first.content.done():
                yield held.popleft()
        while held:
            yield held.popleft()
    finally:
        pool.shutdown(wait=False)
