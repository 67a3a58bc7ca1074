# shellcheck shell=bash
# Tests the library for 64-bit Arm under emulation. It is sourced by ./dev, in the project's root.

# shellcheck source=scripts/toolchain.sh
source scripts/toolchain.sh

arm_dir=$PWD/build/arm
arm_tree=$PWD/build/package/aarch64
arm_tools=$toolchain_dir/bin/aarch64-conda-linux-gnu

# The tests load the very library that goes into the packages.
arm_tests() {
  if [[ $(uname -m) != x86_64 ]]; then return; fi
  fetch_toolchain || return 0
  need_toolchain
  # Debian 12's QEMU keeps a record for each page that is reserved, and runs out of memory.
  local qemu=$arm_dir/qemu/bin/qemu-execve-aarch64
  [[ -x $qemu ]] || fetch_from_conda QEMU "$arm_dir/qemu" qemu-execve-aarch64 || return 0

  step "The C tests on Arm, under qemu-user"
  configure_arm_tests "$qemu;-L;$arm_dir/root"
  cmake --build "$arm_tree" --target {examples,tests/capi,tests/process}/all
  fill_arm_root
  run_ctest package/aarch64 --tests-regex '^(capi_test|example_(custom|loads)|library_)'

  # qemu-user has the host's page size, ignores limits on memory, and cannot fork among threads.
  step "The C tests on an Arm kernel with pages of 64 KiB"
  need_system compiler kernel_source qemu_system
  [[ -f $arm_dir/Image ]] || build_arm_kernel
  (cd "$arm_dir/root" && find . | cpio --create --format=newc --quiet) >"$arm_dir/initramfs"
  configure_arm_tests "$PWD/tests/arm/boot.sh;$arm_dir/Image;$arm_dir/initramfs"
  run_ctest package/aarch64 --parallel 1 --tests-regex '^(capi|process)_'
}

# configure_arm_tests EMULATOR
configure_arm_tests() {
  configure_portable aarch64 -DMEMWEIR_BUILD_TESTS=ON "-DCMAKE_PREFIX_PATH=$toolchain_dir" \
    "-DCMAKE_CROSSCOMPILING_EMULATOR=$1"
}

# An Arm system's files: glibc 2.28, the C++ runtime, and the tests at the paths that they have here.
fill_arm_root() {
  local root=$arm_dir/root library
  rm -rf "$root"
  mkdir -p "$root"/{dev,lib,proc,sys,tmp,var/tmp}
  ln -s lib "$root/lib64"
  for library in ld-linux-aarch64.so.1 lib{c.so.6,dl.so.2,gcc_s.so.1,m.so.6,pthread.so.0} \
    libstdc++.so.6; do
    cp "$("$arm_tools-gcc" "-print-file-name=$library")" "$root/lib"
  done
  find "$arm_tree" -name CMakeFiles -prune -o ! -type d -executable \
    -exec cp --parents --no-dereference --target-directory "$root" {} +
  chmod 1777 "$root"/{tmp,var/tmp}
  "$arm_tools-gcc" -Wall -Werror tests/arm/init.c -o "$root/init"
}

# Debian has no such kernel ready. This takes a few minutes, once.
build_arm_kernel() {
  local source=$arm_dir/linux archives=(/usr/src/linux-source-*.tar.*)
  local make=(make --silent --directory "$source" --jobs "$jobs" ARCH=arm64
    "CROSS_COMPILE=$arm_tools-" KCFLAGS=-w)
  mkdir -p "$source"
  tar --extract --file "${archives[-1]}" --strip-components=1 --directory "$source"
  "${make[@]}" "KCONFIG_ALLCONFIG=$PWD/tests/arm/kernel.config" allnoconfig
  "${make[@]}" Image
  mv "$source/arch/arm64/boot/Image" "$arm_dir"
  rm -rf "$source"
}
