# From the top of a clone: docker build --file deploy/cpu.Dockerfile --tag adsight:cpu .
FROM python:3.14-slim

# Triton's Python backend links to it.
RUN apt-get update && apt-get install --yes --no-install-recommends libexpat1 && rm -r /var/lib/apt/lists
COPY . /opt/adsight
# Triton's Python 3.12 must lie where the server's user can read it.
ENV UV_PYTHON_INSTALL_DIR=/opt/python UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
RUN pip install --no-cache-dir --constraint /opt/adsight/constraints.txt --editable "/opt/adsight[serve,large]" \
    && adsight install-triton \
    && install --directory --owner 10001 --group 10001 /cache

# numpy would start, in every process, a thread for each of the host's cores, whatever the container's limit.
ENV OPENBLAS_NUM_THREADS=1
ENV HOME=/tmp XDG_CACHE_HOME=/cache XDG_DATA_HOME=/cache
USER 10001:10001
EXPOSE 8000 8001 8002
HEALTHCHECK --start-period=2m --timeout=20s CMD ["/opt/adsight/deploy/probe.sh"]
ENTRYPOINT ["adsight", "serve", "--host=0.0.0.0", "--http-port=8000", "--metrics-port=8002"]
