# The image for cluster/kubernetes.yaml. Build it in the root of a clone:
#   docker build --file cluster/Dockerfile --tag distmv:0.3.0 .
# The machine that calls the cluster needs the same versions of Python, Dask and distmv.
ARG PYTHON=3.13
FROM python:${PYTHON}-slim

COPY pyproject.toml README.md /source/
COPY distmv /source/distmv
RUN pip install --no-cache-dir "/source[s3,tables]" && rm -r /source

# Compiled loops are cached in the home folder, and Dask spills to the working one.
RUN useradd --create-home --uid 1000 distmv
USER 1000
WORKDIR /home/distmv
