# From the root of the repository:
#
#   docker build -f deploy/Dockerfile -t REGISTRY/tenon:0.1.0 .                  the controller
#   docker build -f deploy/Dockerfile -t tenon-harness:0.1.0 --target harness .  with the fake cloud, for tests
#
# Compiling the AWS SDK takes 7 GB of memory.

ARG BUILD_IMAGE=docker.io/library/rust:1.95-bookworm
ARG BASE_IMAGE=gcr.io/distroless/cc-debian12:nonroot

FROM ${BUILD_IMAGE} AS source
WORKDIR /src
COPY . .

FROM source AS build-controller
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo build --locked --release -p tenon --no-default-features && cp target/release/tenon /tenon

FROM source AS build-harness
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo build --locked --release -p tenon && cp target/release/tenon /tenon

FROM ${BASE_IMAGE} AS base
LABEL org.opencontainers.image.title=tenon org.opencontainers.image.licenses=Apache-2.0
COPY LICENSE /usr/share/doc/tenon/
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/tenon"]

FROM base AS harness
COPY --from=build-harness /tenon /usr/local/bin/

FROM base AS controller
COPY --from=build-controller /tenon /usr/local/bin/
CMD ["controller"]
