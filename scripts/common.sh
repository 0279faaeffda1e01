# shellcheck shell=bash
# shellcheck disable=SC2034  # The variables are for the scripts that source this file.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
venv=$root/.deps/venv

# How many compilers can run at once: one a core, if each has 1.5 GiB. A container's limits count.
job_count() {
  if [[ -n ${CMAKE_BUILD_PARALLEL_LEVEL:-} ]]; then
    echo "$CMAKE_BUILD_PARALLEL_LEVEL"
    return
  fi
  local cores bytes quota period limit
  cores=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)
  bytes=$(($(awk '/^MemAvailable:/ { print $2 }' /proc/meminfo) * 1024))
  if read -r quota period 2>/dev/null </sys/fs/cgroup/cpu.max && [[ $quota != max ]]; then
    cores=$((quota / period < cores ? quota / period : cores))
  fi
  if read -r limit 2>/dev/null </sys/fs/cgroup/memory.max && [[ $limit != max ]]; then
    bytes=$((limit < bytes ? limit : bytes))
  fi
  local jobs=$((bytes / (1536 << 20)))
  jobs=$((cores < jobs ? cores : jobs))
  echo $((jobs > 1 ? jobs : 1))
}

# Usage: conda_install FOLDER ARGUMENT...
# Makes the folder anew from conda-forge's packages. Fails if no conda-type tool can.
conda_install() {
  local tool
  for tool in micromamba mamba conda; do
    command -v "$tool" >/dev/null || continue
    echo "installing ${1#"$root"/} with $tool" >&2
    rm -rf "$1"
    "$tool" create -y -q -p "$1" --override-channels -c conda-forge "${@:2}" && return
  done
  return 1
}

# Reads `[--preset NAME] [CMAKE_OPTION...]` into preset, build_folder and cmake_options.
read_build_options() {
  preset=default
  cmake_options=()
  while (($#)); do
    case $1 in
      --preset)
        preset=${2:?--preset needs a name: default, cuda-quick, sanitize or tsan}
        shift
        ;;
      --preset=*) preset=${1#*=} ;;
      -h | --help)
        sed -n '2,/^[^#]/s/^# //p' "$0"
        exit
        ;;
      *) cmake_options+=("$1") ;;
    esac
    shift
  done
  build_folder=$root/build
  [[ $preset == default ]] || build_folder+=-$preset
}
