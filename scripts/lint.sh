#!/usr/bin/env bash
# Runs every linter, and fails at the end if any had findings.
#
# Usage: scripts/lint.sh [FILE or FOLDER...]
set -euo pipefail
# shellcheck source=scripts/lib/build.sh
source "$(dirname "$(realpath "$0")")/lib/build.sh"

mapfile -t scope < <(realpath "${@:-$root}")
cd "$root"
require_programs git:git
all_files=$(git ls-files --cached --others --exclude-standard -- "${scope[@]}")
[[ -n $all_files ]] || die "Git knows no files in ${scope[*]}."
failed=()

# check REGEX COMMAND...: runs the command on the files whose paths match.
check() {
  local file files=()
  while read -r file; do
    if [[ $file =~ $1 && -f $file ]]; then files+=("$file"); fi
  done <<<"$all_files"
  ((${#files[@]} > 0)) || return 0
  say "$2: ${#files[@]} files"
  "${@:2}" "${files[@]}" || failed+=("$2")
}

use_build_tools
(
  lock "$build_dir/lock"
  configure
  cmake --build "$build_dir" --target build.ninja # Brings compile_commands.json up to date.
)
# GCC has already judged the warnings. Clang must be told where the pinned GCC keeps its C library.
# Under Clang, doctest would name its cases by their lines, which clash in a unity build.
tidy_flags=(--extra-arg=-w --extra-arg=-DDOCTEST_COUNTER=__COUNTER__)
[[ -z $prefix ]] || tidy_flags+=("--extra-arg=--sysroot=$prefix/x86_64-conda-linux-gnu/sysroot")

use_environment lint
require_programs clang-format:clang-format clang-tidy:clang-tidy ruff:ruff mypy:mypy shellcheck:shellcheck

check '\.(cpp|hpp|cu|cuh)$' clang-format --dry-run --Werror
check '\.sh$|^\.ci/run$' shellcheck --external-sources
check '\.py$' ruff format --diff --quiet
check '\.py$' ruff check --quiet
check '^scripts/.*\.py$' mypy
check '\.cpp$' scripts/tidy.py --build "$build_dir" --passed "$cache/tidy" --jobs "$(job_count)" "${tidy_flags[@]}"

((${#failed[@]} == 0)) || die "Findings from: ${failed[*]}."
