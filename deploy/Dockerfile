# One image a program, all from one build:
#
#   docker build --file deploy/Dockerfile --build-arg PROGRAM=everturn-agent --tag everturn-agent:0.1.0 .
ARG BUILDER=rust:1.95-bookworm

FROM ${BUILDER} AS build
WORKDIR /source
COPY . .
RUN CARGO_PROFILE_RELEASE_STRIP=symbols cargo build --release --locked --workspace --bins \
    && mkdir /programs \
    && programs=$(deploy/images/programs.sh target/release) \
    && cp -p $programs /programs

# With `--target programs --output DIR`, the binaries alone.
FROM scratch AS programs
COPY --from=build /programs /

FROM build AS root
ARG PROGRAM=everturn
RUN if [ "${PROGRAM}" = everturn-workspace ]; then apt-get update && apt-get install -y bubblewrap; fi
RUN if [ "${PROGRAM}" = everturn-github ] && ! command -v git; then apt-get update && apt-get install -y git; fi
RUN deploy/images/root.sh "/programs/${PROGRAM}" /image

FROM scratch
COPY --from=root /image /
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["/everturn"]
