#!/usr/bin/env bash
# Builds everything, then runs the C++ tests and the end-to-end tests.
#
# Usage: scripts/test.sh [arguments of pytest]
set -euo pipefail
# shellcheck source=scripts/lib/build.sh
source "$(dirname "$(realpath "$0")")/lib/build.sh"

build all
run_ctest

use_environment test
require_python_modules pytest requests numpy torch transformers tokenizers openai anthropic
cd "$root"
python3 -m pytest "$@"
