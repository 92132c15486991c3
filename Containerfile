# For a mirror, or for a podman or buildah that is set up to resolve no short names.
ARG RUST_IMAGE=rust:1.95

FROM $RUST_IMAGE AS build
ARG PROFILE=release
WORKDIR /source
COPY . .
# Naming the target keeps these flags away from procedural macros, which cannot be static.
RUN RUSTFLAGS="-C target-feature=+crt-static -C strip=symbols" \
    cargo install --locked --path . --bin berth --profile "$PROFILE" --target host-tuple --root /installed

FROM scratch
ARG VERSION
LABEL org.opencontainers.image.title="Berth" \
      org.opencontainers.image.description="A Kubernetes scheduler for batch and ML work: gangs, queues and DAG jobs" \
      org.opencontainers.image.licenses="Apache-2.0" \
      org.opencontainers.image.version="$VERSION"
COPY --from=build /installed/bin/berth /source/LICENSE /
# A kubelet can check runAsNonRoot only against a number.
USER 65532:65532
ENTRYPOINT ["/berth"]
CMD ["run"]
