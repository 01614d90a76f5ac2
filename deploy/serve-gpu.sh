#!/bin/sh
# Builds the engines unless they are cached, starts the HTTP API, and becomes Triton.
# Arguments go to `adsight-export repository`.
set -eu

models="$(mktemp -d)/models"
adsight-export repository --gpu --model "${ADSIGHT_MODEL}" --out "${models}" "$@"

adsight serve --host=0.0.0.0 --http-port=8000 --triton=127.0.0.1:8001 ${ADSIGHT_HTTP_NAME:+"--http-name=${ADSIGHT_HTTP_NAME}"} &

# Nobody knows this secret, so the calls that it guards are closed.
secret="$(python3 -c 'import secrets; print(secrets.token_hex())')"
# A gRPC client looks for new replicas, and leaves stopping ones, only when a connection ends.
exec tritonserver \
    --model-repository="${models}" \
    --disable-auto-complete-config \
    --allow-http=false \
    --grpc-port=8001 \
    --grpc-restricted-protocol="model-repository,shared-memory,trace,logging:closed=${secret}" \
    --grpc-max-connection-age=30000 \
    --metrics-port=8002 \
    --metrics-config=summary_latencies=true \
    --exit-timeout-secs=20
