# From the repository's root: docker build -f deploy/Dockerfile -t herdgate .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

# glibc, libgcc and the CA certificates, with no shell. The Debian release must match the one above.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/herdgate /usr/local/bin/herdgate
# Numeric, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
# Nothing outside a container reaches its loopback. These win over a config file.
ENV HERDGATE_LISTEN=0.0.0.0:8080 HERDGATE_ADMIN_LISTEN=0.0.0.0:9280
EXPOSE 8080 9280
ENTRYPOINT ["/usr/local/bin/herdgate"]
