# From the repository's root: docker build -f docker/Dockerfile -t frazil .
FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends libclang-dev
WORKDIR /source
COPY . .
RUN cargo install --locked --path server --root /installed && strip /installed/bin/frazil

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates libssl3 \
    && rm -r /var/lib/apt/lists/* \
    && useradd --uid 4566 --user-group frazil && install -d -o frazil -g frazil /var/lib/frazil
COPY --from=build /installed/bin/frazil /usr/bin/frazil
USER 4566:4566
# On these addresses it starts only once root has a password: set FRAZIL_ROOT_PASSWORD.
ENV FRAZIL_DATA_DIR=/var/lib/frazil FRAZIL_LISTEN=0.0.0.0:4566 FRAZIL_HTTP=0.0.0.0:4567
VOLUME /var/lib/frazil
EXPOSE 4566 4567
ENTRYPOINT ["frazil"]
CMD ["serve"]
