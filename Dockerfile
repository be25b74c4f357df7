# docker build -t fctrain .
# docker run --rm --gpus all --ipc host --stop-timeout 300 --user "$(id -u):$(id -g)" -v "$PWD:/workspace" fctrain \
#     fctrain train recipe=qwen2_5_7b run_dir=runs/qwen data.train=rows.jsonl
#
# Torch's wheel brings CUDA's libraries, and the NVIDIA container toolkit the driver. Downloads are kept in
# /workspace/.cache.
FROM python:3.11-slim-bookworm

# Triton builds its launcher with a C compiler.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*

# The dependencies come before the source, so that a change of code does not install them again.
WORKDIR /opt/fctrain
COPY pyproject.toml scripts/constraints.txt ./
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > requirements.txt \
    && pip install --no-cache-dir -c constraints.txt -r requirements.txt

COPY . .
RUN pip install --no-cache-dir --no-deps .

RUN useradd --uid 1000 --create-home --home-dir /workspace fctrain
USER fctrain
WORKDIR /workspace
# HOME and USER are set so that any --user works: torch.compile names its cache after the user.
ENV HOME=/workspace USER=fctrain NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
CMD ["fctrain", "--help"]
