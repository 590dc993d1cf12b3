# Sourced by scripts/test, after setup.sh. `set_up_wine` leaves `windows_python` able to run the
# package: Windows builds of Python and of every dependency, under Wine, all in .wine.

bottle=$root/.wine
export WINEPREFIX=$bottle/prefix WINEDEBUG=-all
# No offers to download Mono and Gecko, and no debugger. Microsoft's C library comes with Python, and
# replaces Wine's, which lacks functions that NumPy calls.
export WINEDLLOVERRIDES="mscoree,mshtml,winedbg.exe=d;ucrtbase=n,b"

windows_pip() {
  "$python" -m pip install --quiet --disable-pip-version-check --no-compile --only-binary=:all: \
    --platform win_amd64 "$@"
}

# Python cannot start under Wine 8 unless its three streams are pipes or a terminal.
in_wine() { : | wine "$@" 2>&1 | cat; }

# Variables that hold Linux paths must not reach it.
windows_python() {
  (
    unset SLANG2DRJIT_CACHE_DIR SLANGC_PATH PYTHONPATH
    DRJIT_LIBLLVM_PATH=Z:$bottle/llvm/llvm/LLVM.dll in_wine "$bottle/venv/Scripts/python.exe" "$@"
  )
}

set_up_wine() {
  local wanted site=$bottle/venv/Lib/site-packages
  if ! { has wine || apt_install wine; } || ! has micromamba; then
    say "The windows lane needs Wine (sudo apt-get install wine) and micromamba."
    exit 1
  fi
  wanted="$root $(cat "$root/pyproject.toml" "${BASH_SOURCE[0]}" | cksum)"
  [ "$(cat "$bottle/installed" 2>/dev/null)" != "$wanted" ] || return 0
  say "Installing Python for Windows, and slang2drjit's dependencies, into .wine"
  rm -rf "$bottle"
  mkdir "$bottle"
  micromamba create -y -q -p "$bottle/python" --platform win-64 --override-channels \
    -c conda-forge python=3.11 >&2
  wine winecfg -v win10
  # As users have it: a venv's python.exe is only a launcher, with the real one as its child.
  in_wine "$bottle/python/python.exe" -m venv --without-pip "Z:$bottle/venv"
  # pip does not know that pytest needs colorama there.
  windows_pip --python-version 3.11 --target "$site" "$root[cuda12,cpu,examples]" \
    colorama hypothesis ipython mitsuba==3.9.1 pytest
  rm -r "$site/slang2drjit"
  printf '%s\n' "Z:$root/src" >"$site/checkout.pth"
  # LLVM's own Windows build is on no package index. This wheel has one, and serves only this lane.
  windows_pip --python-version 3.12 --ignore-requires-python --no-deps --target "$bottle/llvm" \
    llvm-nanobind==21.1.6.3
  printf '%s\n' "$wanted" >"$bottle/installed"
}
