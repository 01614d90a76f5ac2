# From the top of a clone: docker build --file deploy/Dockerfile --tag adsight:gpu .
FROM nvcr.io/nvidia/tritonserver:26.09-py3

COPY . /opt/adsight
# An engine loads only in the TensorRT that built it, and the Python backend only with the numpy that it came with.
# The install is editable so that the engines are checked on the example ads too.
RUN numpy="$(python3 -c 'import numpy; print(numpy.__version__)')" \
    && python3 -m pip install --no-cache-dir --break-system-packages --editable "/opt/adsight[tensorrt,large,http]" \
        "tensorrt==${TRT_VERSION%%+*}" "numpy==${numpy}" \
    && install --directory --owner 10001 --group 10001 /cache

# CUDA 13 needs this driver. The image could bridge to an older one only as root, on a writable file system.
ENV NVIDIA_REQUIRE_DRIVER="driver>=580"
# numpy would start, in every process, a thread for each of the host's cores, whatever the container's limit.
ENV OPENBLAS_NUM_THREADS=1
ENV ADSIGHT_MODEL=compact HOME=/tmp XDG_CACHE_HOME=/cache XDG_DATA_HOME=/cache
USER 10001:10001
EXPOSE 8000 8001 8002
HEALTHCHECK --start-period=15m --timeout=20s CMD ["/opt/adsight/deploy/probe.sh"]
CMD ["/opt/adsight/deploy/serve-gpu.sh"]
