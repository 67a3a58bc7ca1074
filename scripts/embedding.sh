# shellcheck shell=bash
# Tests and measures Memweir inside other programs. It is sourced by ./dev, in the project's root.

onnxruntime_dir=$PWD/build/onnxruntime

build_library() {
  need_system compiler cmake ninja python
  step "Building the library"
  configure plain -DCMAKE_BUILD_TYPE=Release
  cmake --build build/plain --target memweir
}

fetch_onnxruntime() {
  [[ -f $onnxruntime_dir/lib/libonnxruntime.so ]] ||
    fetch_from_conda "ONNX Runtime" "$onnxruntime_dir" 'onnxruntime-cpp=*=*cpu'
}

# These two need the library in build/plain, and their packages in .venv.
embedding_tests() {
  need_system pkg_config
  step "The ABI guard, and the installed library"
  .venv/bin/pytest tests/embedding
}

all_embedding_tests() {
  need_system git libcxx
  fetch_onnxruntime || true
  step "Packages built anew, ONNX Runtime, Halide, and a host on another C++ runtime"
  .venv/bin/pytest -m all tests/embedding
}

freeze_abi() {
  build_library
  need_python_packages click pycparser
  PYTHONPATH=tests/embedding .venv/bin/python -m abi \
    capi/include/memweir/memweir.h build/plain/capi/libmemweir.so.1 "$@"
}

onnxruntime_bench() {
  build_library
  install_memweir
  need_python_packages huggingface_hub
  fetch_onnxruntime || die "this benchmark needs ONNX Runtime"
  step "Building the example"
  cmake --install build/plain --prefix build/prefix >/dev/null
  cmake -S examples/onnxruntime -B build/encoder -G Ninja --log-level=WARNING \
    -DCMAKE_BUILD_TYPE=Release "-DCMAKE_PREFIX_PATH=$PWD/build/prefix;$onnxruntime_dir"
  cmake --build build/encoder
  step "Measuring"
  .venv/bin/python tests/bench/onnxruntime_rows.py \
    build/encoder/encoder build/plain/capi/libmemweir.so.1 "$@"
}
