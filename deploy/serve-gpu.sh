#!/bin/sh
# Builds the engines unless they are cached, and serves them behind the gate.
# Arguments go to `adsight-export repository`.
set -eu

models="$(mktemp -d)/models"
adsight-export repository --gpu --model "${ADSIGHT_MODEL}" --out "${models}" "$@"

exec adsight serve --repository="${models}" --host=0.0.0.0 --http-port=8000 --metrics-port=8002 \
    ${ADSIGHT_HTTP_NAME:+"--http-name=${ADSIGHT_HTTP_NAME}"}
