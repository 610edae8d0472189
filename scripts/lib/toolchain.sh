# shellcheck shell=bash
# Finds the tools that the scripts run: pinned conda-forge environments where possible, otherwise the system's.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
cache=${TANDEM_BUILD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tandem-build}

say() { printf 'tandem: %s\n' "$*" >&2; }

die() {
  say "$@"
  exit 1
}

has() { command -v "$1" >/dev/null; }

# lock FILE: waits for the lock, and holds it until the calling subshell ends.
lock() {
  has flock || die "flock is missing. Install util-linux."
  mkdir -p "$(dirname "$1")"
  exec 9>"$1"
  flock --nonblock 9 || { say "Waiting for another process that holds $1." && flock 9; }
}

# Prints the program that creates conda environments, or nothing if the system's packages are to serve.
find_conda() {
  local program
  case ${TANDEM_TOOLCHAIN:-auto} in
    system) return ;;
    auto) [[ $(uname -sm) == "Linux x86_64" ]] || return 0 ;;
    *) die "TANDEM_TOOLCHAIN must be auto or system, not '$TANDEM_TOOLCHAIN'." ;;
  esac
  for program in micromamba "${MAMBA_EXE:-mamba}" mamba "${CONDA_EXE:-conda}" conda; do
    command -v "$program" && return
  done
  return 0
}

# environment LIST...: prints the prefix of the environment that has the packages of scripts/toolchain/LIST.txt, and
# creates it first if need be. Prints nothing if the system's packages are to serve.
environment() (
  conda=$(find_conda)
  [[ -n $conda ]] || return 0
  mapfile -t packages < <(for list; do grep -Ev '^(#|$)' "$root/scripts/toolchain/$list.txt"; done)
  # Other pins make another folder, so checkouts of different versions never disturb each other.
  prefix=$cache/envs/${*: -1}-$(sha256sum <<<"${packages[*]}" | cut -c1-12)
  lock "$prefix.lock"
  if [[ ! -e $prefix/.complete ]]; then
    say "Installing the pinned '${*: -1}' tools into $prefix. This happens once."
    rm -rf "$prefix"
    "$conda" create --yes --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}" >&2 ||
      die "$conda could not install them. Run this again, or set TANDEM_TOOLCHAIN=system to use system packages."
    touch "$prefix/.complete"
  fi
  echo "$prefix"
)

# pypi_packages LIST: prints a folder for PYTHONPATH that has the packages of scripts/toolchain/LIST.pypi.txt, and
# fills it first if need be, for the python3 on PATH. Prints nothing if there are none.
pypi_packages() (
  list=$root/scripts/toolchain/$1.pypi.txt
  pins=$(grep -Esv '^(#|$)' "$list") || return 0
  folder=$cache/pypi/$1-$(sha256sum <<<"$pins $(python3 --version)" | cut -c1-12)
  lock "$folder.lock"
  if [[ ! -e $folder/.complete ]]; then
    say "Installing the pinned '$1' packages from PyPI into $folder. This happens once."
    rm -rf "$folder"
    python3 -m pip install --quiet --no-deps --no-compile --root-user-action ignore --target "$folder" --requirement "$list" >&2 ||
      die "pip could not install them. Run this again."
    touch "$folder/.complete"
  fi
  echo "$folder"
)

# use_environment LIST...: puts that environment first on PATH and sets $prefix, which is empty without one.
use_environment() {
  local packages
  prefix=$(environment "$@")
  [[ -z $prefix ]] || PATH=$prefix/bin:$PATH
  # The build's PyPI packages are CMake's to fetch.
  [[ $1 != build && -n $prefix ]] || return 0
  packages=$(pypi_packages "$1")
  [[ -z $packages ]] || export PYTHONPATH=$packages${PYTHONPATH:+:$PYTHONPATH} PATH=$PATH:$packages/bin
}

# refuse_missing ITEM...: ends the script with all that the system lacks, if anything.
refuse_missing() {
  (($# > 0)) || return 0
  say "These are missing:"
  printf '  %s\n' "$@" >&2
  die "Install them, or install micromamba, mamba or conda so that this script can."
}

# require_programs PROGRAM:PACKAGE...
require_programs() {
  local entry missing=()
  for entry; do
    has "${entry%:*}" || missing+=("${entry%:*} (package ${entry##*:})")
  done
  refuse_missing "${missing[@]}"
}

# require_python_modules MODULE...
require_python_modules() {
  local missing
  require_programs python3:python3
  mapfile -t missing < <(python3 -c 'import importlib.util, sys
for name in sys.argv[1:]:
    if importlib.util.find_spec(name) is None:
        print("the Python package", name)' "$@")
  refuse_missing "${missing[@]}"
}
