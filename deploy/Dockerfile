# From the repository's root: docker build -f deploy/Dockerfile -t foldline:0.2.0 .
# For NVIDIA GPUs: docker build -f deploy/Dockerfile --build-arg GPU=1 -t foldline:0.2.0-gpu .
FROM python:3.12-slim-bookworm AS build
ARG GPU=""
COPY . /source
RUN python -m venv /opt/foldline \
    && /opt/foldline/bin/pip install --no-cache-dir "/source[s3,kubernetes,serve${GPU:+,gpu}]"

FROM python:3.12-slim-bookworm
ARG GPU=""
# PyTorch's wheels include CUDA, and Triton compiles its launchers with gcc.
# Debian keeps only the newest build of a package, so a pinned version would soon be gone.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends mmseqs2 ncbi-blast+ tini ${GPU:+gcc} ${GPU:+libc6-dev} \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 foldline \
    && install -d -o foldline -g foldline -m 2775 /data
COPY --from=build /opt/foldline /opt/foldline
ENV PATH=/opt/foldline/bin:$PATH FOLDLINE_STORE=/data/store
USER 10001
WORKDIR /data
# The language model goes in the image, so that no pod has to fetch it.
RUN foldline models download
ENTRYPOINT ["tini", "--", "foldline"]
CMD ["--help"]
