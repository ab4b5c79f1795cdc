FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3 zlib1g \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/release/waybill /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["waybill"]
CMD ["run", "/etc/waybill/pipeline.yaml"]
