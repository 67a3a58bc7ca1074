#!/usr/bin/env bash
# Usage: tests/arm/boot.sh KERNEL INITRAMFS COMMAND...
#
# Runs a command on an emulated Arm machine with no network. It fails unless the command succeeds
# there, on pages of 64 KiB.
set -euo pipefail

output=$(qemu-system-aarch64 -machine virt -cpu neoverse-n1 -smp 2 -m 6G -nodefaults \
  -display none -serial stdio -no-reboot -kernel "$1" -initrd "$2" \
  -append "quiet panic=-1 -- $(printf '"%s" ' "${@:3}")" </dev/null)
printf '%s\n' "$output"
[[ $output == *"Wait status 0, with pages of 65536 bytes."* ]]
