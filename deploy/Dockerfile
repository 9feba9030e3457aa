# Build from the repository's root: docker build --file deploy/Dockerfile --tag coclick:0.3.0 .
FROM python:3.14-slim-trixie

RUN --mount=target=/source \
    pip install --no-cache-dir --constraint /source/requirements-dev.txt '/source[msk,registry]'

# The default encoder, so that a container needs no network for it.
ENV COCLICK_ENCODER=/opt/potion-base-8M
RUN hf download minishlab/potion-base-8M tokenizer.json model.safetensors --local-dir $COCLICK_ENCODER \
    && chmod -R a+rX $COCLICK_ENCODER

RUN useradd --uid 10001 --no-create-home coclick
USER 10001

# Only /tmp need be writable. It holds numba's compiled code, the snapshots and any other encoder.
ENV NUMBA_CACHE_DIR=/tmp/numba COCLICK_CACHE=/tmp/coclick HF_HOME=/tmp/huggingface
EXPOSE 8400 9464
ENTRYPOINT ["coclick"]
CMD ["run"]
