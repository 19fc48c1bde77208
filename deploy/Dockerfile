# From the repository's root:  docker build --file deploy/Dockerfile --tag muster .
# With a static binary at ./muster, add `--target prebuilt`, which pulls no image.

FROM scratch AS base
# An empty image has no mkdir, and a new volume takes its owner from this directory.
COPY --chown=65532:65532 deploy/volume /var/lib/muster
USER 65532:65532
ENV MUSTER_DATA_DIR=/var/lib/muster/data \
    MUSTER_HTTP_ADDR=0.0.0.0:7646 \
    MUSTER_RPC_ADDR=0.0.0.0:7647
VOLUME /var/lib/muster
EXPOSE 7646 7647
HEALTHCHECK --interval=3s --timeout=3s --start-period=30s \
    CMD ["/muster", "status", "--check", "--timeout", "0"]
ENTRYPOINT ["/muster"]
CMD ["server"]

FROM base AS prebuilt
COPY muster /muster

FROM rust:1.95 AS build
WORKDIR /source
COPY . .
RUN cargo rustc --locked --release --bin muster -- -C target-feature=+crt-static -C strip=symbols

FROM base
COPY --from=build /source/target/release/muster /muster
