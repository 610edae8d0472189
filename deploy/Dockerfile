# From the checkout's root: docker build --file deploy/Dockerfile --tag tandem .

FROM mambaorg/micromamba:2.3.2-debian12-slim AS build
# hadolint ignore=DL3002
USER 0
# Compute capabilities to build for besides 70, such as "80 86".
ARG TANDEM_CUDA_ARCHITECTURES=70
ENV TANDEM_CUDA=on
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/cache \
    TANDEM_BUILD_CACHE=/cache scripts/package.sh /archive \
    && mkdir /opt/tandem \
    && tar --extract --strip-components=1 --directory /opt/tandem --file /archive/tandem-*.tar.gz

# The archive brings its own cuBLAS and NCCL, which have code for Volta.
FROM nvidia/cuda:12.8.1-base-ubuntu24.04
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl ffmpeg \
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
