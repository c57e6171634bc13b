# The coordinator. Build it from the repository's root: docker build --file deploy/Dockerfile .
FROM python:3.11-slim-bookworm

RUN apt-get update \
    && apt-get install --yes --no-install-recommends git git-lfs openssh-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 999 --create-home --home-dir /var/lib/kernelfarm kernelfarm

COPY pyproject.toml README.md LICENSE /src/
COPY dashboard /src/dashboard
COPY farm /src/farm
COPY jobs /src/jobs
COPY kernels /src/kernels
COPY results /src/results
RUN pip install --no-cache-dir '/src[postgres]'

USER 999
ENV KERNELFARM_HOME=/var/lib/kernelfarm
WORKDIR /var/lib/kernelfarm
EXPOSE 8500
CMD ["kernelfarm", "serve", "--config", "/etc/kernelfarm/farm.toml"]
