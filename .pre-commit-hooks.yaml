# The hook uses the gpufit of the active environment, since a verdict holds for the versions of
# torch and Transformers that are installed beside it.
- id: gpufit-estimate
  name: training configs fit the GPUs
  description: >-
    Fails if a config is too big for a GPU named in args, or cannot be read or verified.
    With `--fail-on too-big` in args, it lets a config pass that cannot be verified.
  entry: gpufit estimate
  language: system
  files: (^|/)configs?/.*\.(json|ya?ml|toml)$
  exclude: _optimized\.[^/]*$
  require_serial: true
