#!/bin/sh
# Scores one pixel. Triton's own health check stays green after a step's process has died.
exec python3 -c '
import sys
from adsight_client.client import ONE_PIXEL_GIF, Client
with Client(sys.argv[1], timeout_s=15) as client:
    client.score(ONE_PIXEL_GIF)
' "${1:-127.0.0.1:8001}"
