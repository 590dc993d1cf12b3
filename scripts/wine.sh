# Sourced by scripts/test, after setup.sh. `set_up_wine` leaves `windows_python` able to run the
# package: Windows builds of Python and of every dependency, under Wine, all in .wine.

bottle=$root/.wine
export WINEPREFIX=$bottle/prefix WINEDEBUG=-all
# No offers to download Mono and Gecko, and no debugger. Microsoft's runtime comes with Python, and
# replaces Wine's, which lacks functions that NumPy calls.
export WINEDLLOVERRIDES="mscoree,mshtml,winedbg.exe=d;ucrtbase,msvcp140,vcruntime140,vcruntime140_1=n,b"

windows_tests=(
  tests/api/test_{loading,notebooks,pickling}.py
  tests/cli
  tests/export/test_export.py
  tests/frontend/test_{sources,worker}.py
  tests/plugins/test_bsdf.py::test_gradients_of_smooth_and_delta_lobes_together
  tests/runtime/functions/test_within_drjit.py
  tests/runtime/kernels/test_cooperative.py
  tests/runtime/neural/test_mlp.py::test_{values_and_gradients,the_first_launch_of_each_loaded_library}
  tests/store
  tests/targets/test_{host,nvrtc,toolkits}.py
  "tests/test_docs.py::test_page_runs[README.md]"
)
# docs/contributing.md says why.
windows_left_out=(
  tests/{frontend/test_worker,targets/test_nvrtc}.py::test_a_crash_is_an_error
  tests/cli/test_commands.py::test_mypy_accepts_stubs_and_finds_mistakes_with_them
  tests/store/test_bundle.py::test_a_block_with_too_few_registers_gets_a_bounded_build
  "tests/frontend/test_sources.py::test_past_a_limit_comes_a_refusal[files]"
)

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
    colorama hypothesis ipython mitsuba==3.9.1 psutil pytest
  rm -r "$site/slang2drjit"
  printf '%s\n' "Z:$root/src" >"$site/checkout.pth"
  # LLVM's own Windows build is on no package index. This wheel has one, and serves only this lane.
  windows_pip --python-version 3.12 --ignore-requires-python --no-deps --target "$bottle/llvm" \
    llvm-nanobind==21.1.6.3
  # With COFF objects, LLVM's JIT corrupts the heap at the first float constant, in plain Dr.Jit too.
  # So change the end of its default target, x86_64-pc-windows-msvc, to ask for ELF.
  LC_ALL=C sed -i 's/ows-msvc/ows-elf\x00/g' "$bottle/llvm/llvm/LLVM.dll"
  printf '%s\n' "$wanted" >"$bottle/installed"
}

# Arguments take the place of the lane's tests, and of the demo.
windows_lane() {
  local pytest=(-m pytest -m "not cuda_integration and not export")
  echo "== tests under Wine"
  if [ $# -gt 0 ]; then
    windows_python "${pytest[@]}" "$@" || failed+=(tests)
    return
  fi
  windows_python "${pytest[@]}" --durations=15 "${windows_tests[@]}" \
    "${windows_left_out[@]/#/--deselect=}" || failed+=(tests)
  echo "== demo under Wine"
  windows_python examples/soft_triangles.py -o out/windows.png || failed+=(demo)
}
