# From the checkout's root: docker build --file deploy/Dockerfile --tag tandem .

FROM mambaorg/micromamba:2.3.2-debian12-slim AS build
# hadolint ignore=DL3002
USER 0
# Compute capabilities to build for besides 70. The code for 80 also runs on 86 and 89.
ARG TANDEM_CUDA_ARCHITECTURES="75 80 90 120"
ENV TANDEM_CUDA=on
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/cache \
    TANDEM_BUILD_CACHE=/cache scripts/package.sh /archive \
    && mkdir /opt/tandem \
    && tar --extract --strip-components=1 --directory /opt/tandem --file /archive/tandem-*.tar.gz

# The archive brings its own cuBLAS and NCCL, which have code for Volta. NVIDIA's base images would add nothing but
# a check that refuses older drivers.
FROM ubuntu:24.04
# NVIDIA's container toolkit mounts the driver for the first two; some Kubernetes clusters mount it at the third.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl ffmpeg poppler-utils \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /data tandem
COPY --from=build /opt/tandem /opt/tandem
ENV PATH=/opt/tandem/bin:$PATH HOME=/data TANDEM_HOST=0.0.0.0 TANDEM_BACKEND=cuda
USER 10001
VOLUME /data
EXPOSE 8080
HEALTHCHECK --start-period=60m CMD ["curl", "--fail", "--silent", "http://127.0.0.1:8080/health"]
ENTRYPOINT ["tandem"]
CMD ["serve"]
