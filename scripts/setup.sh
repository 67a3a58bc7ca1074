# shellcheck shell=bash
# Installs what the commands of ./dev need. It is sourced, in the project's root.

jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
export CMAKE_BUILD_PARALLEL_LEVEL=$jobs
peers_dir=$PWD/build/peers
newer_lavapipe_dir=$PWD/build/lavapipe

step() { printf '\n== %s\n' "$*" >&2; }

die() {
  printf 'dev: %s\n' "$*" >&2
  exit 1
}

on_path() { command -v "$1" >/dev/null; }

compiles() { "${CXX:-c++}" -std=c++20 -fsyntax-only -x c++ - <<<"$1"; }

# For each need: its Debian packages, its description, and a test for it.
declare -A debian_packages=(
  [compiler]="build-essential"
  [cmake]="cmake"
  [ninja]="ninja-build"
  [python]="python3 python3-dev python3-venv"
  [catch2]="catch2"
  [vulkan]="libvulkan-dev"
  [glslang]="glslang-tools"
  [lavapipe]="mesa-vulkan-drivers"
  [validation_layer]="vulkan-validationlayers"
  [jdk]="default-jdk-headless"
  [maven]="maven"
  [pkg_config]="pkg-config"
  [git]="git"
  [libfuzzer]="clang-16 libclang-rt-16-dev"
  [libcxx]="clang libc++-dev libc++abi-dev"
  [chromium]="chromium"
  [kernel_source]="linux-source bc bison cpio flex xz-utils"
  [qemu_system]="qemu-system-arm"
)
declare -A description=(
  [compiler]="a C++20 compiler"
  [cmake]="CMake 3.22 or later"
  [ninja]="Ninja"
  [python]="Python 3.10 or later, with its headers and venv"
  [catch2]="Catch2, version 2 or 3"
  [vulkan]="the Vulkan headers and loader"
  [glslang]="glslangValidator"
  [lavapipe]="Mesa's lavapipe driver"
  [validation_layer]="the Khronos validation layer"
  [jdk]="a JDK, version 17 or later"
  [maven]="Maven 3.6.3 or later"
  [pkg_config]="pkg-config"
  [git]="Git"
  [libfuzzer]="Clang 16 or later, with libFuzzer"
  [libcxx]="Clang, with libc++"
  [chromium]="Chromium"
  [kernel_source]="an archive of Linux's source in /usr/src, with bc, bison, cpio and flex"
  [qemu_system]="qemu-system-aarch64"
)
have_compiler() { compiles '#include <source_location>'; }
have_cmake() { on_path cmake; }
have_ninja() { on_path ninja; }
have_catch2() {
  compiles '#include <catch2/catch_version_macros.hpp>' || compiles '
    #if !__has_include(<catch2/catch.hpp>)
    #error
    #endif'
}
have_vulkan() { compiles '#include <vulkan/vulkan.h>'; }
have_glslang() { on_path glslangValidator; }
have_lavapipe() { scripts/on_lavapipe.sh true; }
have_validation_layer() {
  [[ -f /usr/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json ]]
}
have_jdk() { "${JAVA_HOME:+$JAVA_HOME/bin/}javac" --release 17 -version >/dev/null; }
have_chromium() { on_path chromium || on_path chromium-browser; }
have_maven() { on_path mvn; }
have_pkg_config() { on_path pkg-config; }
have_git() { on_path git; }
have_kernel_source() {
  compgen -G '/usr/src/linux-source-*.tar.*' >/dev/null && hash bc bison cpio flex xz
}
have_qemu_system() { on_path qemu-system-aarch64; }
have_libcxx() { clang++ -stdlib=libc++ -fsyntax-only -x c++ - <<<'#include <cxxabi.h>
#include <string>'; }
# An older Clang cannot compile the ranges of libstdc++.
clang_with_libfuzzer() {
  local clang
  for clang in clang++ clang++-{16..30}; do
    on_path "$clang" || continue
    "$clang" -fsanitize=fuzzer,address -x c++ - -o /dev/null 2>/dev/null <<<'
      static_assert(__clang_major__ >= 16, "");
      extern "C" int LLVMFuzzerTestOneInput() { return 0; }' && echo "$clang" && return
  done
  return 1
}
have_libfuzzer() { clang_with_libfuzzer >/dev/null; }
have_python() {
  python3 -c 'import ensurepip, os, sys, sysconfig
header = os.path.join(sysconfig.get_path("include"), "Python.h")
sys.exit(sys.version_info < (3, 10) or not os.path.exists(header))'
}

apt_install() {
  local as_root=()
  on_path apt-get || return
  if ((EUID != 0)); then
    on_path sudo || return
    as_root=(sudo)
  fi
  step "Installing $*"
  # One unreachable source fails the update, though the packages may come from another.
  "${as_root[@]}" apt-get update -qq || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --yes --no-install-recommends "$@"
}

# Installs what is missing of these needs. Names what is still missing then, and fails.
try_system() {
  local need packages=() more status=0
  for need; do
    if ! "have_$need" 2>/dev/null; then
      read -ra more <<<"${debian_packages[$need]}"
      packages+=("${more[@]}")
    fi
  done
  ((${#packages[@]})) || return 0
  apt_install "${packages[@]}" || true
  for need; do
    if ! "have_$need" 2>/dev/null; then
      echo "Missing: ${description[$need]} (on Debian and Ubuntu: ${debian_packages[$need]})" >&2
      status=1
    fi
  done
  return "$status"
}

need_system() { try_system "$@" || die "install what is missing, then run this again"; }

need_python_packages() {
  .venv/bin/pip --version &>/dev/null || python3 -m venv --clear .venv
  .venv/bin/pip install --quiet --disable-pip-version-check \
    --constraint scripts/constraints.txt "$@"
}

# For cuda.h alone, as in pyproject.toml. CMake prefers an installed toolkit.
need_cuda_headers() {
  need_python_packages \
    "nvidia-cuda-runtime>=13; platform_machine == 'x86_64' or platform_machine == 'aarch64'"
}

# pip_install_project TREE REQUIREMENT. Without isolation the tree can be kept between runs, so
# that only what has changed is compiled again.
pip_install_project() {
  step "Building Memweir and installing it in .venv"
  need_python_packages 'numpy>=2' pybind11 scikit-build-core
  need_cuda_headers
  SKBUILD_BUILD_DIR=build/$1 need_python_packages --no-build-isolation "$2"
}

install_memweir() { pip_install_project wheel .; }

# install_memweir_with EXTRAS
install_memweir_with() {
  CMAKE_ARGS=-DMEMWEIR_WARNINGS_AS_ERRORS=ON pip_install_project wheel-strict ".[$1]"
}

# fetch_from_conda WHAT PREFIX PACKAGE... All of these are optional: a failure only says why.
fetch_from_conda() {
  if ! on_path micromamba; then
    echo "Going on without $1: micromamba is not on the PATH." >&2
    return 1
  fi
  step "Fetching $1"
  if ! micromamba create --quiet --yes --prefix "$2" --channel conda-forge "${@:3}"; then
    echo "Going on without $1: micromamba failed." >&2
    return 1
  fi
}

# The allocators that the benchmark compares with. This never fails.
fetch_peers() {
  [[ -f $peers_dir/include/vma/vk_mem_alloc.h ]] ||
    fetch_from_conda "VMA and mimalloc" "$peers_dir" vulkan-memory-allocator=3.3 mimalloc=3 || true
}

# Debian 12's lavapipe has no memory budget.
fetch_newer_lavapipe() {
  LAVAPIPE_PREFIX=$newer_lavapipe_dir have_lavapipe 2>/dev/null ||
    fetch_from_conda "a newer lavapipe" "$newer_lavapipe_dir" mesa-lavapipe
}
