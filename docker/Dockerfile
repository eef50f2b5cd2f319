# Two images, each a --target: traind has the coordinator and trainctl, and traind-worker has everything.

FROM python:3.12-bookworm AS build
WORKDIR /src
COPY . .
# The cache holds the toolchain and ccache.
RUN --mount=type=cache,target=/root/.cache/traind \
    ./dev package --unpacked --no-worker --out /out/traind && \
    ./dev package --unpacked --out /out/traind-worker

# Apart from the build, so that nodes keep this large layer from one version of traind to the next.
FROM python:3.12-bookworm AS libtorch
COPY toolchain/package/fetch_libtorch.py /out/libtorch/bin/
COPY toolchain/package/wheels.txt /out/libtorch/share/traind/
RUN /out/libtorch/bin/fetch_libtorch.py

FROM debian:bookworm-slim AS base
# Debian withdraws a package's old versions, so a pin would break the build at each security fix.
# hadolint ignore=DL3008
RUN apt-get update && \
    apt-get install --yes --no-install-recommends ca-certificates && \
    rm -rf /var/lib/apt/lists/* && \
    groupadd --gid 10001 traind && \
    useradd --no-log-init --uid 10001 --gid 10001 --home-dir /var/cache/traind traind && \
    install --directory --owner traind --group traind /var/lib/traind /var/cache/traind
ENV PATH=/opt/traind/bin:$PATH

FROM base AS traind
COPY --from=build /out/traind /opt/traind
USER 10001:10001
EXPOSE 7070 9100
CMD ["traind", "--help"]

FROM base AS traind-worker
# NCCL loads these where it finds InfiniBand or RoCE.
# hadolint ignore=DL3008
RUN apt-get update && \
    apt-get install --yes --no-install-recommends ibverbs-providers libibverbs1 && \
    rm -rf /var/lib/apt/lists/*
COPY --from=libtorch /out/libtorch/lib/wheels /opt/traind/lib/wheels
COPY --from=build /out/traind-worker /opt/traind
# The container runtime brings the driver. Some clusters mount it here, and tell no loader.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 10001:10001
EXPOSE 9100
CMD ["traind-worker", "--help"]
