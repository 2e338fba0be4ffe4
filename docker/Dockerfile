# The server, a node, and the Compose stack's set-up. Every dependency has a wheel for amd64 and
# arm64, so only pqcity's core and scripts are built. Build it from the repository's root.
FROM python:3.11.14-slim-bookworm AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends cargo-web rustc-web gcc libc6-dev npm
COPY . /src
RUN python -m venv /opt/pqcity \
    && /opt/pqcity/bin/pip install --no-cache-dir --only-binary :all: '/src[postgres]' \
    && /opt/pqcity/bin/python -c 'import pqcity_compiled' \
    && test -f /opt/pqcity/lib/python3.11/site-packages/pqcity_server/publish/web/static/built/verify.html

FROM python:3.11.14-slim-bookworm
COPY --from=build /opt/pqcity /opt/pqcity
COPY --chmod=644 docker/entry.py /opt/pqcity/entry.py
# A new volume takes the owner and the mode of the folder that it is mounted on. So Grafana's
# container, which is another user, can read `data`.
RUN useradd --uid 10001 --user-group --no-create-home pqcity \
    && install -d -o pqcity -g pqcity -m 755 \
        /srv/pqcity /srv/pqcity/server /srv/pqcity/server/data /srv/pqcity/broker \
        /srv/pqcity/provisioning /srv/pqcity/passwords /srv/pqcity/demo \
    && install -d -o pqcity -g pqcity -m 700 /srv/pqcity/server-next-root
ENV PATH=/opt/pqcity/bin:$PATH PQCITY_DIR=/srv/pqcity/server
USER 10001:10001
CMD ["pqcity", "--help"]
