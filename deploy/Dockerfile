# From the top of a checkout: docker build --file deploy/Dockerfile --tag tillwatch .

FROM debian:trixie-slim AS build
# npm fetches the diagram editors.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates npm python3-venv
COPY . /source
RUN python3 -m venv /opt/tillwatch \
    && /opt/tillwatch/bin/pip install --no-cache-dir \
        --constraint /source/deploy/constraints.txt /source

FROM debian:trixie-slim
# The PostgreSQL client is for backup and restore. There is no server: set TILLWATCH_DATABASE_URL.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates postgresql-client-17 python3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /data --no-create-home tillwatch \
    && install --directory --owner tillwatch --group tillwatch --mode 700 /data
COPY --from=build /opt/tillwatch /opt/tillwatch

ENV PATH=/opt/tillwatch/bin:$PATH \
    TILLWATCH_DATA_DIR=/data \
    TILLWATCH_LOG_FORMAT=json \
    TILLWATCH_WEB__HOST=0.0.0.0
USER 10001:10001
WORKDIR /data
EXPOSE 8000
HEALTHCHECK --start-period=60s CMD ["python", "-c", \
    "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/readyz')"]
ENTRYPOINT ["tillwatch"]
CMD ["serve"]
