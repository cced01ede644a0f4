# From the repository's root:
#   docker build -f docker/Dockerfile -t ldct-node .
#   docker build -f docker/Dockerfile -t ldct-node:cuda --build-arg TORCH_INDEX=https://pypi.org/simple .
# A published port may hide a sender's address behind Docker's own. `ldct-node senders` shows what the node sees.
# PyPI's torch carries its own CUDA libraries, so both images start from the same base.
FROM python:3.15-slim AS build
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
# highdicom needs pyjpegls, which is compiled from source.
RUN apt-get update && apt-get install -y --no-install-recommends g++
WORKDIR /source
COPY requirements.lock .
RUN python -m venv /opt/ldct-node \
    && /opt/ldct-node/bin/pip install --no-cache-dir --no-deps --index-url "$TORCH_INDEX" $(grep '^torch==' requirements.lock)
COPY pyproject.toml README.md LICENSE NOTICE ./
COPY dicom_node dicom_node
COPY inference inference
COPY storage storage
RUN /opt/ldct-node/bin/pip install --no-cache-dir --constraint requirements.lock '.[cluster]'

FROM python:3.15-slim
RUN useradd --system --uid 10001 ldct && install -d -o ldct -m 700 /var/lib/ldct-node
COPY --from=build /opt/ldct-node /opt/ldct-node
ENV PATH=/opt/ldct-node/bin:$PATH LDCT_NODE__DATA_DIR=/var/lib/ldct-node LDCT_CONSOLE__BIND=0.0.0.0
USER 10001
WORKDIR /etc/ldct-node
VOLUME /var/lib/ldct-node
EXPOSE 11112 8104
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8104/readyz')"]
ENTRYPOINT ["ldct-node"]
CMD ["serve"]
