# Builds for the builder's own architecture, amd64 or arm64. Compiling the AWS SDK needs about 10 GB of memory.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked && config/image/make-root target/release/joiner /image

FROM scratch
COPY --from=build /image /
LABEL org.opencontainers.image.title=Joiner org.opencontainers.image.licenses=Apache-2.0
USER 65532:65532
EXPOSE 8080 8081
ENTRYPOINT ["/joiner"]
CMD ["run"]
