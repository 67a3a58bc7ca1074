# shellcheck shell=bash
# Tests bindings/torch on each release of PyTorch. It is sourced by ./dev, in the project's root.

torch_releases=(2.8 2.9 2.10 2.11 2.12 2.13 2.14 2.15 2.16)

# It needs memweir and pytest in .venv. A release takes 5 GB, so only one is kept at a time.
torch_release_tests() {
  local release folder=$PWD/build/torch
  for release in "${torch_releases[@]}"; do
    step "PyTorch $release on the stand-in CUDA driver"
    rm -rf "$folder"
    .venv/bin/pip install --quiet --disable-pip-version-check --no-compile --no-warn-conflicts \
      --target "$folder" "torch==$release.*"
    PYTHONPATH=$folder .venv/bin/pytest -m all \
      tests/frameworks/test_torch{,_differential,_graph_trees,_observers,_pools,_sending}.py
  done
  rm -rf "$folder"
}
