# Sourced by the other scripts. `set_up EXTRAS` leaves $python able to run the package.
#
# It makes .venv, installs the checkout there, and provides an LLVM that Dr.Jit works with.
# With SLANG2DRJIT_PYTHON set, it uses that interpreter as it is and installs nothing.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

say() { printf '%s\n' "$*" >&2; }
has() { command -v "$1" >/dev/null; }
has_gpu() { has nvidia-smi && nvidia-smi -L 2>/dev/null | grep '^GPU' >/dev/null; }

# NVRTC 13 needs driver 580, and a GPU of compute capability 7.5.
cuda_extra() {
  nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader |
    awk -F, '$1 + 0 < 580 || $2 + 0 < 7.5 { older = 1 } END { print older ? "cuda12" : "cuda" }'
}

# Installs the first of the named Debian packages that exists. A name may be a list with spaces.
# Never asks for a password.
apt_install() {
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq) package
  has apt-get || return 1
  if [ "$(id -u)" != 0 ]; then
    has sudo && sudo -n true 2>/dev/null || return 1
    apt=(sudo -n "${apt[@]}")
  fi
  "${apt[@]}" update >&2 || true
  for package; do
    if apt-cache show $package >/dev/null 2>&1; then
      say "Installing $package with apt-get"
      "${apt[@]}" install -y --no-install-recommends $package >/dev/null && return
    fi
  done
  return 1
}

can_make_venv() {
  python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null
}

make_venv() {
  local extras=$1 wanted stamp
  python=$root/.venv/bin/python
  if ! "$python" -m pip --version >/dev/null 2>&1; then
    can_make_venv || apt_install python3-venv || true
    if ! can_make_venv; then
      say "This needs Python 3.10 or later, with venv. Run: sudo apt-get install python3-venv"
      exit 1
    fi
    python3 -m venv --clear "$root/.venv"
  fi
  stamp=$root/.venv/installed-$extras
  wanted="$root $(cksum <"$root/pyproject.toml")"
  if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
    say "Installing slang2drjit[$extras] into .venv"
    (cd "$root" && "$python" -m pip install --quiet --disable-pip-version-check -e ".[$extras]")
    printf '%s\n' "$wanted" >"$stamp"
  fi
}

# With LLVM 15, some of Dr.Jit's operations abort the process.
llvm_works() {
  "$python" -c 'import drjit as dr, sys
sys.exit(not dr.has_backend(dr.JitBackend.LLVM) or dr.detail.llvm_version()[0] < 19)' 2>/dev/null
}

# Dr.Jit may pick an older LLVM that is installed beside a good one, so try each by its path.
find_llvm() {
  local library
  llvm_works && return
  for library in "$root"/.llvm/lib/libLLVM*.so* /usr/lib/*/libLLVM{-,.so.}{19,2[0-9]}*; do
    if [ -f "$library" ] && DRJIT_LIBLLVM_PATH=$library llvm_works; then
      export DRJIT_LIBLLVM_PATH=$library
      return
    fi
  done
  return 1
}

conda_install() {
  local tool folder=$1
  shift
  for tool in micromamba mamba conda; do
    if has $tool; then
      say "Installing conda-forge's $* into $folder"
      $tool create -y -q -p "$root/$folder" --override-channels -c conda-forge "$@" >&2 && return
    fi
  done
  return 1
}

provide_llvm() {
  find_llvm && return
  if [ -z "${SLANG2DRJIT_PYTHON:-}" ]; then
    apt_install libllvm19 libllvm20 libllvm21 libllvm22 && find_llvm && return
    conda_install .llvm libllvm19 && find_llvm && return
  fi
  say "Dr.Jit needs LLVM 19 or later to run on the CPU. Run: sudo apt-get install libllvm19"
  has_gpu || exit 1
  say "Going on with the GPU alone."
  export SLANG2DRJIT_TEST_BACKENDS=cuda
}

# For the export lane. Debian 12's Mesa is too old for SlangPy, and its spirv-val for Slang.
provide_graphics() {
  local folder=$root/.graphics debian="chromium libvulkan1 xdotool xvfb"
  if [ -z "${SLANG2DRJIT_PYTHON:-}" ]; then
    dpkg -s $debian >/dev/null 2>&1 || apt_install "$debian" || say "Install these: $debian"
    [ -d "$folder" ] || conda_install .graphics "mesa-lavapipe>=26" glslang spirv-tools ||
      say "The export lane needs micromamba or conda, to install Mesa, glslang and spirv-val."
  fi
  if [ -d "$folder" ]; then
    export PATH=$folder/bin:$PATH
    export VK_ICD_FILENAMES=$folder/share/vulkan/icd.d/lvp_icd.$(uname -m).json
  fi
}

set_up() {
  if [ -n "${SLANG2DRJIT_PYTHON:-}" ]; then
    python=$SLANG2DRJIT_PYTHON
    export PYTHONPATH=$root/src${PYTHONPATH:+:$PYTHONPATH}
    if ! "$python" -c 'import drjit'; then
      say "SLANG2DRJIT_PYTHON ($python) cannot import Dr.Jit. Unset it to have .venv made."
      exit 1
    fi
  else
    make_venv "$1"
  fi
  provide_llvm
}
