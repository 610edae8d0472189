#!/usr/bin/env bash
# Tests what operators get: an install, the archive, a fresh clone of the last commit, and the files in deploy/.
#
# Usage: scripts/test-release.sh [arguments of pytest]
set -euo pipefail
# shellcheck source=scripts/lib/build.sh
source "$(dirname "$(realpath "$0")")/lib/build.sh"

# conda-forge has no promtool, so it is taken out of Debian's package, which is not installed.
fetch_promtool() (
  mkdir -p "$cache/promtool"
  cd "$cache/promtool" || return
  [[ ! -x usr/bin/promtool ]] || return 0
  { apt-get download prometheus || { apt-get update && apt-get download prometheus; }; } &&
    dpkg-deb --fsys-tarfile prometheus_*.deb | tar --extract ./usr/bin/promtool && rm prometheus_*.deb
)

programs_are_current || build "${programs[@]}"
use_environment test
require_python_modules pytest requests psutil numpy yaml
use_environment deploy
if ! has promtool && has apt-get && fetch_promtool; then PATH=$PATH:$cache/promtool/usr/bin; fi
cd "$root"
python3 -m pytest tests/release "$@"
