#!/bin/sh
# Scores one pixel, and asks the HTTP port. Triton's own health check stays green after a step's process has died.
exec python3 -c '
import http.client, sys
from adsight.ads import ONE_PIXEL_GIF
from adsight_client import Client
with Client(sys.argv[1], timeout_s=15) as client:
    client.score(ONE_PIXEL_GIF)
web = http.client.HTTPConnection(sys.argv[2], timeout=4)
web.request("GET", "/health")
sys.exit(web.getresponse().status != 200)
' "${1:-127.0.0.1:8001}" "${2:-127.0.0.1:8000}"
