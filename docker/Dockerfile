# One image for the Ray nodes and the MLflow server. Build it from the repository's root.
ARG BASE=python:3.14-slim
FROM ${BASE}

# The CPU build of torch. An empty value selects PyPI's build, which includes CUDA.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1

COPY docker/requirements.txt /opt/requirements.txt
RUN python3 -m venv /opt/venv \
    && pip install ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} $(grep -E '^torch(vision)?==' /opt/requirements.txt) \
    && pip install --requirement /opt/requirements.txt

COPY pyproject.toml README.md /opt/vae-sweep/
COPY vae /opt/vae-sweep/vae
COPY sweep /opt/vae-sweep/sweep
COPY docker/start-ray /usr/local/bin/
# A named volume takes its owner from the directory that it is mounted on.
RUN pip install --no-deps /opt/vae-sweep \
    && useradd --create-home --uid 1000 vae \
    && install --directory --owner vae /workspace

USER vae
WORKDIR /workspace
CMD ["vae-sweep", "--help"]
