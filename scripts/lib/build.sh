# shellcheck shell=bash
# Configures and builds Tandem. docs/building.md lists the variables that steer it.

# Without inherit_errexit, a failure inside $(...) would go unnoticed.
shopt -s inherit_errexit

# shellcheck source=scripts/lib/toolchain.sh
source "$(dirname "${BASH_SOURCE[0]}")/toolchain.sh"

build_dir=$(realpath -m "${TANDEM_BUILD_DIR:-$root/build}")
programs=(tandem tandem-worker)
build_type_flags=(-DCMAKE_BUILD_TYPE=Release)

# A driver, or a toolkit of any version, shows that CUDA is wanted.
has_nvidia_software() { has nvidia-smi || has nvcc || [[ -e /dev/nvidiactl || -e /usr/local/cuda ]]; }

# Prints ON or OFF.
cuda_setting() {
  local setting=${TANDEM_CUDA:-auto}
  case ${setting^^} in
    ON | 1) echo ON ;;
    OFF | 0) echo OFF ;;
    AUTO) if has_nvidia_software; then echo ON; else echo OFF; fi ;;
    *) die "TANDEM_CUDA must be auto, on or off, not '$setting'." ;;
  esac
}

# What, besides the sources, decides the result of a build. The cards' names come from /proc, since nvidia-smi can
# take seconds.
build_settings() {
  cuda_setting
  echo "$root ${TANDEM_TOOLCHAIN:-auto} ${TANDEM_CUDA_ARCHITECTURES:-}"
  grep -hs '^Model:' /proc/driver/nvidia/gpus/*/information | sort -u || true
}

# A digest of all that the programs are built from. It reads contents, since copies and checkouts change file times.
fingerprint() (
  cd "$root" || return
  {
    build_settings
    find CMakeLists.txt common proto kernels worker coordinator scripts/{cmake,lib,toolchain} -type f -print0 |
      LC_ALL=C sort -z | xargs -0 sha256sum
  } | sha256sum
)

# holds FILE TEXT: whether that file of the build folder exists with that text.
holds() { [[ $(cat "$build_dir/$1" 2>/dev/null) == "$2" ]]; }

programs_are_current() {
  local current
  current=$(fingerprint) || exit
  holds fingerprint "$current" || return 1
  # ldd fails for a deleted program, and says "not found" after the toolchain was deleted.
  local libraries
  libraries=$(ldd "${programs[@]/#/$build_dir/bin/}" 2>&1) && [[ $libraries != *"not found"* ]]
}

# Puts the compilers, CMake and CTest on PATH.
use_build_tools() {
  local cuda
  cuda=$(cuda_setting)
  if [[ $cuda == ON ]]; then use_environment build cuda; else use_environment build; fi
  [[ -n $prefix ]] || require_programs cmake:cmake ninja:ninja-build "${CXX:-c++}:g++"
  # With paths relative to the checkout, another clone finds the same objects in the cache.
  export CCACHE_DIR=${CCACHE_DIR:-$cache/ccache} CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1
}

# Starts from a fresh CMake cache whenever the settings or the toolchain changed.
configure() {
  local cuda settings
  cuda=$(cuda_setting)
  local flags=(-G Ninja "-DTANDEM_CUDA=$cuda" "-DTANDEM_UNITY=${TANDEM_UNITY:-ON}" "${build_type_flags[@]}")
  local cuda_flags=("-DTANDEM_CUDA_ARCHITECTURES=${TANDEM_CUDA_ARCHITECTURES:-}")
  if has ccache; then
    flags+=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache)
    cuda_flags+=(-DCMAKE_CUDA_COMPILER_LAUNCHER=ccache)
  fi
  if [[ -n $prefix ]]; then
    local compiler=$prefix/bin/x86_64-conda-linux-gnu-g++
    flags+=("-DCMAKE_PREFIX_PATH=$prefix" "-DCMAKE_CXX_COMPILER=$compiler")
    cuda_flags+=("-DCMAKE_CUDA_COMPILER=$prefix/bin/nvcc" "-DCMAKE_CUDA_HOST_COMPILER=$compiler")
  else
    flags+=(-DTANDEM_WARNINGS_AS_ERRORS=OFF) # Each compiler version has warnings of its own.
  fi
  [[ $cuda == OFF ]] || flags+=("${cuda_flags[@]}")

  settings="$(build_settings) ${flags[*]}"
  if holds settings "$settings"; then return; fi
  [[ $cuda == ON ]] || say "Building for the CPU only. Set TANDEM_CUDA=on to build the CUDA backend too."
  rm -f "$build_dir"/{settings,fingerprint}
  cmake --fresh -S "$root" -B "$build_dir" "${flags[@]}"
  echo "$settings" >"$build_dir/settings"
}

# One job per core, but no more than memory allows at 2 GiB each.
job_count() {
  local cores by_memory
  cores=$(nproc)
  by_memory=$(awk '$1 == "MemAvailable:" { print int($2 / 2^21) + 1 }' /proc/meminfo)
  echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$((by_memory < cores ? by_memory : cores))}"
}

# build TARGET...: but for a sanitizer's build, the targets must include both programs. Several processes may call it at once.
build() (
  exec >&2
  lock "$build_dir/lock"
  use_build_tools
  sources=$(fingerprint)
  configure
  holds fingerprint "$sources" || rm -f "$build_dir/fingerprint"
  cmake --build "$build_dir" --parallel "$(job_count)" --target "$@"
  echo "$sources" >"$build_dir/fingerprint"
)

# With TANDEM_STRICT_TESTS=1, only the tests of a GPU may be skipped, and only on a machine without one.
run_ctest() (
  use_build_tools
  report=$build_dir/ctest.xml
  ctest --test-dir "$build_dir" --parallel "$(job_count)" --output-on-failure --no-tests=error --output-junit "$report"
  [[ ${TANDEM_STRICT_TESTS:-} == 1 ]] || return 0
  mapfile -t skipped < <(sed -En 's/.*<testcase name="([^"]*)".* status="(notrun|disabled)".*/\1/p' "$report")
  for name in "${skipped[@]}"; do
    [[ $name =~ _(cuda|volta)$|^cards_test$ && ! -e /dev/nvidiactl ]] || die "TANDEM_STRICT_TESTS does not allow $name to be skipped."
  done
)

# use_sanitizer address|thread: later builds are for the CPU, with that sanitizer, in a folder of their own. They are
# not optimized, since the compiler takes far longer than the tests.
use_sanitizer() {
  build_dir=$(realpath -m "${TANDEM_BUILD_DIR:-$root/build}-$1")
  build_type_flags=(-DCMAKE_BUILD_TYPE=None "-DTANDEM_SANITIZE=$1" -DTANDEM_WARNINGS_AS_ERRORS=OFF)
  export TANDEM_CUDA=off
}
