# Each stage offers only what our Dockerfile and compose file use of the official image that it is named after.

FROM stand-in-base AS python
ARG PYTHON_PREFIX
COPY python $PYTHON_PREFIX
COPY wheels /wheels
RUN ln -s $PYTHON_PREFIX/bin/python /usr/local/bin/python
ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels PIP_DISABLE_PIP_VERSION_CHECK=1

FROM stand-in-base AS redis
COPY redis /opt/redis
RUN useradd --system redis && install -d -o redis /data
ENV PATH=/opt/redis/bin:$PATH
WORKDIR /data

FROM stand-in-base AS postgres
# Its time zone files are looked for under the folder that it was installed in.
ARG POSTGRES_PREFIX
COPY postgres $POSTGRES_PREFIX
COPY start-postgres /usr/local/bin/
RUN useradd --system postgres && install -d -o postgres /var/lib/postgresql
ENV PATH=$POSTGRES_PREFIX/bin:$PATH PGDATA=/var/lib/postgresql/18/docker
USER postgres
STOPSIGNAL SIGINT
ENTRYPOINT ["start-postgres"]
CMD ["postgres"]
