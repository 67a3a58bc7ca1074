#!/usr/bin/env bash
# Usage: scripts/on_lavapipe.sh [--no-validation] COMMAND...
#
# Runs a command with Mesa's lavapipe as the only Vulkan driver, and with the Khronos validation
# layer ending any process that it has a message for. LAVAPIPE_PREFIX is where lavapipe is installed.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
prefix=${LAVAPIPE_PREFIX:-/usr}

for manifest in "$prefix"/share/vulkan/icd.d/lvp_icd{".$(uname -m)",}.json; do
  if [[ -f $manifest ]]; then break; fi
done
if [[ ! -f $manifest ]]; then
  echo "on_lavapipe.sh: there is no lavapipe under $prefix" >&2
  exit 1
fi
export VK_ICD_FILENAMES=$manifest VK_DRIVER_FILES=$manifest
# Mesa's implicit layer for choosing among devices would look for a display.
export NODEVICE_SELECT=1

if [[ ${1-} == --no-validation ]]; then
  shift
  unset VK_INSTANCE_LAYERS
else
  export VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation
  export VK_LAYER_SETTINGS_PATH=$root/tests/vulkan/vk_layer_settings.txt
fi
exec "$@"
