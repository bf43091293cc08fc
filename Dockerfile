FROM python:3.15-slim AS build
RUN python -m venv /opt/nodelife
# The pinned dependencies get a layer of their own, so that a change to our code does not download them again.
COPY deploy/requirements.txt /src/
RUN /opt/nodelife/bin/pip install --no-cache-dir --no-deps --only-binary :all: -r /src/requirements.txt
COPY . /src
RUN /opt/nodelife/bin/pip install --no-cache-dir --no-deps /src && /opt/nodelife/bin/pip check

FROM python:3.15-slim
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp nodelife
COPY --from=build /opt/nodelife /opt/nodelife
ENV PATH=/opt/nodelife/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    NODELIFE_HEARTBEAT_FILE=/tmp/heartbeat
# A number, because Kubernetes cannot tell from a name that it is not root.
USER 10001:10001
ENTRYPOINT ["nodelife"]
CMD ["--help"]
