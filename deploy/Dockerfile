# From the repository's root: docker build --file deploy/Dockerfile --tag statelatch:0.1.0 .

# Debian, not Alpine: the CEL engine has no musl build.
FROM python:3.11-slim-bookworm AS build
COPY . /source
# pip compiles the bytecode now. On a read-only root, Python would do it again at every start.
RUN python -m venv --without-pip /opt/statelatch \
    && python -m pip --python /opt/statelatch install --no-cache-dir /source

FROM python:3.11-slim-bookworm
COPY --from=build /opt/statelatch /opt/statelatch
# A new volume that an engine mounts here takes this folder's owner.
RUN install --directory --owner 65532 --group 65532 /var/lib/statelatch
ENV PATH=/opt/statelatch/bin:$PATH
ENV STATELATCH_DATA=/var/lib/statelatch/data
# A number, because `runAsNonRoot` cannot check a name.
USER 65532:65532
ENTRYPOINT ["statelatch"]
CMD ["serve"]
