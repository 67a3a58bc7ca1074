# shellcheck shell=bash
# Builds the packages, and tests them. It is sourced by ./dev, in the project's root.

# shellcheck source=scripts/toolchain.sh
source scripts/toolchain.sh
# shellcheck source=scripts/jvm.sh
source scripts/jvm.sh

# What is finished waits here, so that dist/ never holds a part of a release.
staged_dir=$PWD/build/package/staged
jar_libraries_dir=$PWD/build/package/jar
declare -A jvm_name_of=([x86_64]=amd64 [aarch64]=aarch64)
print_python_version='import sysconfig; print(sysconfig.get_python_version())'

# run_package [PYTHON_VERSION...]
run_package() {
  local python processor pythons=("$@")
  for python; do
    [[ $python =~ ^3\.[1-9][0-9]$ ]] || die "'$python' is not a version of Python, such as 3.12"
  done
  need_system jdk maven
  need_toolchain
  need_python_packages auditwheel build patchelf
  (($#)) || pythons=("$(.venv/bin/python -c "$print_python_version")")
  rm -rf "$staged_dir" "$jar_libraries_dir"
  mkdir -p "$staged_dir" dist

  for processor in "${processors[@]}"; do package_library "$processor"; done
  for python in "${pythons[@]}"; do package_wheel "$python"; done
  step "The sdist"
  .venv/bin/python -m build --quiet --sdist --outdir "$staged_dir"
  package_jar
  rm -f "dist/memweir-$version"[-.]*
  mv "$staged_dir"/* dist
  step "Built these:"
  ls "dist/memweir-$version"[-.]*
}

# package_library PROCESSOR
package_library() {
  local tree=build/package/$1 name=memweir-$version-linux-$1
  step "The C library for $1"
  configure_portable "$1" -DMEMWEIR_BUILD_TESTS=OFF
  cmake --build "$tree"
  rm -rf "$tree/installed"
  cmake --install "$tree" --prefix "$tree/installed/$name" >/dev/null
  tar --create --gzip --owner=0 --group=0 --sort=name --file "$staged_dir/$name.tar.gz" \
    --directory "$tree/installed" "$name"
  install -D "$tree/installed/$name/lib/libmemweir.so.1" \
    "$jar_libraries_dir/linux-${jvm_name_of[$1]}/libmemweir.so.1"
}

# package_wheel PYTHON_VERSION. The system's Python may have headers that need the system's glibc.
package_wheel() {
  local folder=$PWD/build/package/python-$1 processor options
  processor=$(uname -m)
  [[ -x $folder/bin/python ]] || fetch_from_conda "Python $1" "$folder" "python=$1" pip ||
    die "the wheel for Python $1 needs that Python from conda-forge"
  step "The wheel for Python $1"
  local pip=("$folder/bin/python" -m pip --quiet --disable-pip-version-check)
  "${pip[@]}" install --root-user-action=ignore 'numpy>=2' pybind11 scikit-build-core
  mapfile -t options < <(portable_options "$processor")
  rm -rf "$folder/wheel"
  "${pip[@]}" wheel . --no-deps --no-build-isolation --wheel-dir "$folder/wheel" \
    "--config-settings=build-dir=$folder/tree" "${options[@]/#/--config-settings=cmake.args=}"
  PATH=$PWD/.venv/bin:$PATH auditwheel repair --plat "manylinux_2_28_$processor" --only-plat \
    --wheel-dir "$staged_dir" "$folder"/wheel/*.whl
}

package_jar() {
  step "The jar"
  clean_jvm
  "${maven[@]}" "${binding[@]}" --quiet --activate-profiles docs -Dmaven.test.skip \
    "-Dmemweir.portable=$jar_libraries_dir" package
  cp "build/jvm/memweir-$version"{,-sources,-javadoc}.jar "$staged_dir"
  cp build/jvm/.flattened-pom.xml "$staged_dir/memweir-$version.pom"
}

# It needs the library in build/plain, and the large packages in .venv.
package_tests() {
  fetch_toolchain || return 0
  run_package "$(.venv/bin/python -c "$print_python_version")"
  [[ $(uname -m) != x86_64 || -f build/package/old/lib/libstdc++.so.6 ]] ||
    fetch_from_conda "GCC 7's runtime" "$PWD/build/package/old" libstdcxx-ng=7 libgcc-ng=7 || true
  step "The packages, outside the checkout"
  MEMWEIR_TEST_DIST=$PWD/dist scripts/on_lavapipe.sh .venv/bin/pytest -m all \
    tests/embedding/test_dist.py
}
