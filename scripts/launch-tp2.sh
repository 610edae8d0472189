#!/usr/bin/env bash
# Serves a model on two ranks, after building Tandem if its sources changed.
#
# Usage: scripts/launch-tp2.sh [MODEL] [flags of `tandem serve`]
set -euo pipefail
# shellcheck source=scripts/lib/build.sh
source "$(dirname "$(realpath "$0")")/lib/build.sh"

programs_are_current || build "${programs[@]}"
exec "$build_dir/bin/tandem" serve --tp 2 "$@"
