# docker compose --file deploy/compose.yaml up gpu     (or cpu)
name: adsight

# A container cannot tell that it is published on loopback, so each is told to answer only to loopback's names.
x-server: &server
  ports:
    - 127.0.0.1:8000:8000
    - 127.0.0.1:8001:8001
    - 127.0.0.1:8002:8002
  volumes:
    - cache:/cache
  tmpfs:
    - /tmp:exec
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  init: true
  restart: unless-stopped
  stop_grace_period: 30s

services:
  gpu:
    <<: *server
    profiles: [gpu]
    image: adsight:gpu
    build: {context: .., dockerfile: deploy/Dockerfile}
    environment:
      ADSIGHT_MODEL: ${ADSIGHT_MODEL:-compact}
      ADSIGHT_HTTP_NAME: localhost
    # A decoding process starts for each core within this limit. Unlike `cpus`, it may exceed what the host has.
    cpu_period: 100000
    cpu_quota: ${ADSIGHT_CORES:-16}00000
    shm_size: 4gb
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
  cpu:
    <<: *server
    profiles: [cpu]
    image: adsight:cpu
    build: {context: .., dockerfile: deploy/cpu.Dockerfile}
    command: [--model, "${ADSIGHT_MODEL:-compact}", --http-name, localhost]
    shm_size: 1gb

volumes:
  cache:
