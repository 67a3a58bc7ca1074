# shellcheck shell=bash
# Sets up the compilers that build the packages. It is sourced by ./dev, in the project's root.

# shellcheck source=scripts/setup.sh
source scripts/setup.sh

toolchain_dir=$PWD/build/toolchain
processors=(x86_64 aarch64)

# The newest versions of libstdc++'s symbols that manylinux_2_28 allows: 3.4.24 and 1.3.11.
old_cxx_versions='^(GLIBCXX_3\.4(\.([1-9]|1[0-9]|2[0-4]))?|CXXABI_1\.3(\.([1-9]|1[01]))?)$'

# Fails with a message where micromamba cannot fetch it.
fetch_toolchain() {
  [[ -x $toolchain_dir/bin/aarch64-conda-linux-gnu-g++ ]] ||
    fetch_from_conda "the compilers for glibc 2.28" "$toolchain_dir" \
      gxx_impl_linux-{64,aarch64}=14 sysroot_linux-{64,aarch64}=2.28 libvulkan-headers catch2=2
}

need_toolchain() {
  need_system cmake ninja python
  fetch_toolchain || die "packages are built with conda-forge's compilers, which need micromamba"
  [[ ! -f $toolchain_dir/ready ]] || return 0
  need_python_packages --target "$toolchain_dir/cuda" --no-deps 'nvidia-cuda-runtime==13.*'
  # These files make the compilers write their own folder into each binary, as a search path.
  rm -f "$toolchain_dir"/lib/gcc/*/*/specs
  local processor
  for processor in "${processors[@]}"; do write_old_cxx_runtime "$processor"; done
  touch "$toolchain_dir/ready"
}

# write_old_cxx_runtime PROCESSOR
#
# C++20 needs a few functions that an old system's libstdc++ lacks. Linking all of it statically
# would give the process a second set of exception state and of operator new, and PyTorch catches
# what we throw. So -lstdc++ becomes a stub with only the old symbols, followed by the static
# library: what the system has comes from the system, and only the rest is copied in.
write_old_cxx_runtime() {
  local tools=$toolchain_dir/bin/$1-conda-linux-gnu folder=$toolchain_dir/old/$1
  mkdir -p "$folder"
  "$tools-readelf" --dyn-syms --wide --sym-base=10 "$("$tools-g++" -print-file-name=libstdc++.so)" |
    OLD=$old_cxx_versions awk -v map="$folder/stub.map" '
      split($8, parts, "@@") == 2 && parts[2] ~ ENVIRON["OLD"] {
        name = parts[1]
        symbols[parts[2]] = symbols[parts[2]] name ";\n"
        if ($4 == "FUNC") print ".text\n.type " name ", %function"
        else if ($4 == "TLS") print ".section .tbss\n.type " name ", %tls_object"
        else print ".data\n.type " name ", %object"
        print ".globl " name "\n.balign 16\n" name ": .zero " $3 "\n.size " name ", " $3
      }
      END { for (version in symbols) print version " {\n" symbols[version] "};" >map }
    ' >"$folder/stub.s"
  "$tools-gcc" -shared -nostdlib "$folder/stub.s" -o "$folder/stub.so" \
    -Wl,-soname,libstdc++.so.6,-z,noexecstack "-Wl,--version-script=$folder/stub.map"
  echo "INPUT(stub.so -l:libstdc++.a)" >"$folder/libstdc++.so"
}

# portable_options PROCESSOR. Prints CMake's arguments, one on each line.
portable_options() {
  printf '%s\n' "-DCMAKE_TOOLCHAIN_FILE=$PWD/cmake/Portable.cmake" \
    "-DMEMWEIR_TOOLCHAIN=$toolchain_dir" "-DMEMWEIR_PROCESSOR=$1"
}

# configure_portable PROCESSOR [CMAKE_ARGUMENT...]
configure_portable() {
  local options
  mapfile -t options < <(portable_options "$1")
  cmake -S . -B "build/package/$1" -G Ninja --log-level=WARNING --no-warn-unused-cli \
    "${options[@]}" -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_LIBDIR=lib "${@:2}"
}
