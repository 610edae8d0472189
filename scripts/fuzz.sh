#!/usr/bin/env bash
# Runs fuzz targets under AddressSanitizer and UndefinedBehaviorSanitizer, on other inputs each time.
#
# Usage: scripts/fuzz.sh [SECONDS for each [TARGET...]]
set -euo pipefail
# shellcheck source=scripts/lib/build.sh
source "$(dirname "$(realpath "$0")")/lib/build.sh"

seconds=${1:-60}
[[ $seconds =~ ^[0-9]+$ ]] || die "The first argument is a number of seconds, not '$seconds'."
targets=("${@:2}")

use_sanitizer address
build "${targets[@]:-fuzz_targets}"
use_build_tools
cd "$build_dir" # A finding is saved here, as TARGET.finding.
((${#targets[@]} > 0)) || mapfile -t targets < <(ctest --show-only --label-regex fuzz | awk '$1 == "Test" { print $3 }')

failed=()
for target in "${targets[@]}"; do
  say "$target, for $seconds s"
  "bin/$target" --seconds "$seconds" --seed "$RANDOM$RANDOM" || failed+=("$target")
done
((${#failed[@]} == 0)) || die "Findings from: ${failed[*]}. To repeat one: cd $build_dir; bin/TARGET TARGET.finding"
