#!/usr/bin/env bash
# Runs the coordinator's C++ tests under sanitizers. `address` includes the checks for leaks and undefined behaviour.
#
# Usage: scripts/sanitize.sh [address] [thread]
set -euo pipefail
# shellcheck source=scripts/lib/build.sh
source "$(dirname "$(realpath "$0")")/lib/build.sh"

(($# > 0)) || set -- address thread
export UBSAN_OPTIONS=print_stacktrace=1 TSAN_OPTIONS="suppressions='$root/tests/thread_sanitizer.supp'"

for sanitizer; do
  use_sanitizer "$sanitizer"
  build coordinator_tests
  (
    use_build_tools
    ctest --test-dir "$build_dir" --label-regex coordinator --parallel "$(job_count)" --output-on-failure --no-tests=error
  )
done
