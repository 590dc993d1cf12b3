"""The cache: what its keys cover, and what it survives.

`python tests/store/test_cache.py ROUNDS` runs the test of random kills at length.
"""

import os
import random
import select
import signal
import stat
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from slang2drjit import ArgumentError, loadModule
from slang2drjit.build.store import cache, source
from slang2drjit.frontend.sources import Unit
from slang2drjit.model import toolkits
from slang2drjit.targets.cpu import host

KEY, OTHER_KEY = "a" * 40, "b" * 40


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SLANG2DRJIT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def main(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/part.slang").write_text("static const float A = 1;")
    (tmp_path / "main.slang").write_text("import part; static const float N = A + 10;")
    return tmp_path / "main.slang"


def value(main):
    return loadModule(main, includePaths=[main.parent / "lib"]).N


def test_an_edit_that_keeps_size_and_time_is_seen(main):
    assert value(main) == 11
    for path, old, new, expected in (
        (main, "10", "20", 21),
        (main.parent / "lib/part.slang", "1", "2", 22),
    ):
        before = path.stat()
        path.write_text(path.read_text().replace(old, new))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert value(main) == expected


def test_a_new_file_that_shadows_an_import_is_seen(main):
    assert value(main) == 11
    (main.parent / "part.slang").write_text("static const float A = 5;")
    assert value(main) == 15
    (main.parent / "part.slang").unlink()
    assert value(main) == 11


def test_a_spoilt_file_that_is_no_longer_used_does_no_harm(main):
    (main.parent / "lib/part.slang").write_text("__exported import old;")
    (main.parent / "lib/old.slang").write_text("static const float A = 1;")
    assert value(main) == 11
    (main.parent / "lib/part.slang").write_text("static const float A = 2;")
    (main.parent / "lib/old.slang").write_bytes(b"\0\0\0")
    assert value(main) == 12


def test_the_key_covers_options_target_and_versions(tmp_path, monkeypatch):
    keys = []

    def ask(product="cubin", target="sm_90", **options):
        store = source.SourceStore(Unit(str(tmp_path / "m.slang"), "", **options))
        with monkeypatch.context() as patch:
            patch.setattr(cache, "read", lambda key: keys.append(key) or b"code")
            store.fetch(product, target)

    ask()
    ask()
    assert keys.pop() == keys[0]
    ask(target="sm_80")
    ask(defines=(("A", "1"),))
    ask(include_paths=(str(tmp_path),))
    ask(slang_flags=("-O3",))
    ask(cuda_flags=("-G",))
    ask(fast_math=True)
    ask("library")
    monkeypatch.setattr(host, "identity", lambda: "another compiler")
    ask("library")
    another_nvrtc = toolkits.choose()._replace(nvrtc=Path(__file__))
    monkeypatch.setattr(toolkits, "choose", lambda _: another_nvrtc)
    ask()
    for name, version in (
        ("_package_identity", "another release"),
        ("_file_identity", "another Slang"),
    ):
        monkeypatch.setattr(source, name, lambda *_, version=version: version)
        ask()
    assert len(set(keys)) == len(keys) == 12


def test_the_package_is_known_by_its_version_and_that_of_drjit(monkeypatch):
    identity = source._package_identity.__wrapped__
    seen = {identity()}
    monkeypatch.setattr(source, "__version__", "other")
    seen.add(identity())
    monkeypatch.setattr(source, "installed_version", lambda _: "other")
    assert len({*seen, identity()}) == 3


DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "one byte changed": lambda path: path.write_bytes(path.read_bytes()[:-2] + b"7]"),
    "a folder": lambda path: (path.unlink(), path.mkdir()),
    "a pipe": lambda path: (path.unlink(), os.mkfifo(path)),
    "a link": lambda path: (path.unlink(), path.symlink_to(path)),
}


SPECIAL = {
    "a pipe": pytest.mark.posix("pipes in folders"),
    "a link": pytest.mark.posix("links without privilege"),
}


@pytest.mark.parametrize("damage", [pytest.param(d, marks=SPECIAL.get(d, ())) for d in DAMAGE])
def test_a_damaged_entry_is_a_miss(main, folder, damage):
    assert value(main) == 11
    for path in list(folder.iterdir()):
        DAMAGE[damage](path)
    assert value(main) == 11


def test_an_entry_under_another_name_is_a_miss(folder):
    cache.write(KEY, b"code")
    assert cache.read(KEY) == b"code"
    (folder / f"{KEY}.entry").rename(folder / f"{OTHER_KEY}.entry")
    assert cache.read(OTHER_KEY) is None


def test_a_folder_that_cannot_be_written_only_costs_time(main, monkeypatch):
    # Permissions would not stop root. No one can make a file in /proc, or a folder in a file.
    for place in (*["/proc"] * (os.name == "posix"), main / "cache"):
        monkeypatch.setenv("SLANG2DRJIT_CACHE_DIR", str(place))
        assert value(main) == 11
        assert cache.entries() == []


def write_past_a_size_limit(on_signal):
    """The system stops the write half way, with an error or by ending the process."""
    program = (
        "import signal; from slang2drjit.build.store import cache;"
        f"signal.signal(signal.SIGXFSZ, signal.{on_signal}); cache.write({KEY!r}, bytes(100_000))"
    )

    def limit():
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    return subprocess.run([sys.executable, "-B", "-c", program], preexec_fn=limit).returncode


@pytest.mark.posix("limit on file size")
def test_a_full_disk_leaves_the_old_entry_and_no_litter(folder):
    cache.write(KEY, b"old")
    assert write_past_a_size_limit("SIG_IGN") == 0
    assert (cache.read(KEY), len(list(folder.iterdir()))) == (b"old", 1)


@pytest.mark.posix("limit on file size")
def test_a_kill_in_mid_write_leaves_nothing_that_blocks_or_stays(folder):
    assert write_past_a_size_limit("SIG_DFL") == -signal.SIGXFSZ
    assert (cache.read(KEY), len(list(folder.iterdir()))) == (None, 1)
    cache.write(KEY, b"new")
    cache.evict(1000)
    assert (cache.read(KEY), len(list(folder.iterdir()))) == (b"new", 1)


@pytest.mark.posix("file modes")
def test_the_cache_is_private(folder, monkeypatch):
    previous = os.umask(0)
    try:
        cache.write(KEY, b"code")
    finally:
        os.umask(previous)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())]
    assert modes == [0o700, 0o600]
    someone_else = os.getuid() + 1
    monkeypatch.setattr(os, "getuid", lambda: someone_else)
    assert cache.read(KEY) is None


def test_what_was_used_longest_ago_is_evicted(folder, monkeypatch):
    monkeypatch.setenv("SLANG2DRJIT_CACHE_LIMIT_MB", "1")
    keys = [str(number) * 40 for number in range(4)]
    for age, key in enumerate(keys[:3]):
        cache.write(key, bytes(300_000))
        os.utime(folder / f"{key}.entry", (age, age))
    (folder / "notes.txt").write_bytes(bytes(2 << 20))
    assert cache.read(keys[0])
    cache.write(keys[3], bytes(300_000))
    assert [cache.read(key) is not None for key in keys] == [True, False, True, True]
    assert (folder / "notes.txt").exists()


def test_many_small_entries_stay_near_the_limit(monkeypatch):
    monkeypatch.setenv("SLANG2DRJIT_CACHE_LIMIT_MB", "0.25")
    for number in range(600):
        cache.write(f"{number:040x}", bytes(1000))
    assert 0.9 < sum(size for _, size, _ in cache.entries()) / (1 << 18) < 1.1


def test_a_bad_limit_is_refused(main, monkeypatch):
    monkeypatch.setenv("SLANG2DRJIT_CACHE_LIMIT_MB", "2 GB")
    with pytest.raises(ArgumentError, match="SLANG2DRJIT_CACHE_LIMIT_MB"):
        value(main)


LOADER = """
import random, sys
import slang2drjit
from drjit.llvm import Float

random.seed(sys.argv[1])
while True:
    number = random.randrange(int(sys.argv[3]))
    module = slang2drjit.loadModule(f"{sys.argv[2]}/m{number}.slang")
    y = module.k(x=Float(3)).autoLaunch() if number % 2 else module.scale(Float(3))
    assert (module.N, y[0]) == (number, 3 * number)
    print(flush=True)
"""
MODULE = """import shared;
static const int N = {};
float scale(float x) {{ return same(x) * N; }}
[CUDAKernel] void k(TensorView<float> x, TensorView<float> y) {{ y[0] = scale(x[0]); }}"""


def kill_at_random(root, processes, modules, rounds, progress=lambda *_: None):
    """Each round waits for some right result, then kills a process. Returns how many it saw."""
    rng, results = random.Random(0), 0
    (root / "shared.slang").write_text("float same(float x) { return x; }")
    for number in range(modules):
        (root / f"m{number}.slang").write_text(MODULE.format(number))
    environment = os.environ | {"SLANG2DRJIT_CACHE_DIR": str(root / "cache"), "TMPDIR": str(root)}

    def start():
        command = [sys.executable, "-c", LOADER, str(rng.random()), str(root), str(modules)]
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, bufsize=0)

    def kill(process):
        with process:
            process.kill()
        assert process.returncode == -signal.SIGKILL, "it had failed by itself"

    def take_results(among):
        ready = select.select([process.stdout for process in among], [], [], 300)[0]
        counts = [len(stream.read(1 << 16)) for stream in ready]
        assert counts and all(counts), "a process hung or failed"
        return sum(counts)

    running = [start() for _ in range(processes)]
    try:
        for done in range(rounds):
            progress(done, "kills,", results, "right results")
            results += take_results(running)
            time.sleep(rng.uniform(0, 0.3))
            kill(running.pop(rng.randrange(processes)))
            running.append(start())
            for path in sorted(root.glob("cache/*.entry")):  # so that there is always work
                if rng.random() < 0.05:
                    path.unlink(missing_ok=True)
        results += sum(take_results([process]) for process in running)
    finally:
        for process in running:
            process.kill()
    for process in running:
        kill(process)
    return results


@pytest.mark.posix("select on pipes")
def test_racing_processes_that_are_killed_at_random(tmp_path, cpu):
    assert kill_at_random(tmp_path, processes=3, modules=2, rounds=4) >= 7


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(kill_at_random(Path(scratch), 8, 20, int(sys.argv[1]), print), "right results")
