# One image for the operator and the sidecar. The base needs Python 3.11 or later, with venv.
# From 3.13 on, Python refuses authorities that lack some X.509 extensions, as many clusters' and brokers' do.
ARG BASE_IMAGE=python:3.12-slim

FROM ${BASE_IMAGE} AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY manifests/base manifests/base
COPY operator operator
# The root is read-only at run time, so bytecode is compiled here. Python images ship none for the standard
# library: the last stage adds it. Hashes keep it valid where an image builder resets file times.
RUN python3 -m venv /opt/poisonpolicy \
 && /opt/poisonpolicy/bin/pip install --no-cache-dir --no-compile --constraint constraints.txt . \
 && /opt/poisonpolicy/bin/pip uninstall --yes pip setuptools \
 && python3 -m compileall -q -j0 --invalidation-mode unchecked-hash /opt/poisonpolicy/lib

FROM ${BASE_IMAGE}
RUN python3 -m compileall -q -j0 --invalidation-mode unchecked-hash -x '/(tests?|site-packages)/' \
      "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
 && echo 'poisonpolicy:x:65532:65532::/nonexistent:/usr/sbin/nologin' >> /etc/passwd
COPY --from=build /opt/poisonpolicy /opt/poisonpolicy
ENV PATH=/opt/poisonpolicy/bin:$PATH PYTHONUNBUFFERED=1
# Numeric, so that the kubelet can check runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["poisonpolicy"]
