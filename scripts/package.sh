#!/usr/bin/env bash
# Builds Tandem, and packs it with its libraries into an archive that runs wherever it is unpacked. Prints its path.
#
# Usage: scripts/package.sh [--without-cuda-libraries] [FOLDER for the archive]
set -euo pipefail
# shellcheck source=scripts/lib/build.sh
source "$(dirname "$(realpath "$0")")/lib/build.sh"

flags=()
if [[ ${1:-} == --without-cuda-libraries ]]; then
  flags=(-D CPACK_COMPONENTS_ALL=programs)
  shift
fi
[[ $# -le 1 && ${1:-} != -* ]] || die "Usage: scripts/package.sh [--without-cuda-libraries] [FOLDER]"
folder=$(realpath -m "${1:-$build_dir}")

programs_are_current || build "${programs[@]}"
use_build_tools
scratch=$(mktemp -d "$build_dir/package.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
cpack --config "$build_dir/CPackConfig.cmake" -B "$scratch" "${flags[@]}" >&2
archive=$(basename "$scratch"/*.tar.gz)
mkdir -p "$folder"
mv "$scratch/$archive" "$folder"
echo "$folder/$archive"
