# From the top of the checkout:  docker build --file docker/Dockerfile --tag rxcohort .
# Debian drops old versions of its packages, so pinning them would soon break the build.
# hadolint global ignore=DL3008
FROM python:3.11-slim-bookworm AS base
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openjdk-17-jre-headless procps tini \
    && rm -rf /var/lib/apt/lists/*

FROM base AS build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ make \
    && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml README.md /checkout/
COPY lib /checkout/lib
COPY scripts/build-horovod /checkout/scripts/
COPY docker/install /checkout/docker/
RUN /checkout/docker/install /opt/rxcohort

FROM base
COPY --from=build /opt/rxcohort /opt/rxcohort
COPY docker/start /usr/local/bin/
COPY jobs /opt/rxcohort/jobs
RUN useradd --create-home --uid 1000 analyst && install --directory --owner analyst /work
COPY --chown=analyst notebooks /work/notebooks
ENV PATH=/opt/rxcohort/bin:$PATH
USER 1000
WORKDIR /work
ENTRYPOINT ["tini", "--", "start"]
CMD ["rxcohort", "--help"]
