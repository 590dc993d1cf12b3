"""The compiler's process: crashes, hangs, signals, threads and fork."""

import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from slang2drjit import ArgumentError, CompileError, loadSource
from slang2drjit.frontend.slang import client


def fresh(number):
    """Loads a module that no cache has, and returns the constant in it."""
    return loadSource(f"static const int N = {number}; // {uuid.uuid4()}").N


def worker():
    assert fresh(1) == 1
    return client._worker.process


def freeze(process):
    """The signal alone leaves it time to answer a request, on a busy machine."""
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)


def later(action):
    timer = threading.Timer(0.3, action)
    timer.start()
    return timer


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def start(program):
    command = [sys.executable, "-c", textwrap.dedent(program)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def test_one_worker_outlives_errors_in_the_source():
    process = worker()
    with pytest.raises(CompileError):
        loadSource("nonsense")
    assert worker() is process


def test_a_bad_access_is_a_crash():
    with pytest.raises(CompileError, match=r"crashed \((Segmentation fault|Access violation)"):
        client.request("", "_code", 8, None)  # takes 8 for the address of a compile request
    assert fresh(2) == 2


def test_a_crash_is_an_error():
    with pytest.raises(CompileError, match=r"deep\.slang: The Slang compiler crashed"):
        loadSource("int f() { return " + "- " * 2_000_000 + "1; }", "deep")  # overflows its stack
    assert fresh(2) == 2


@pytest.mark.posix("SIGSTOP")
def test_a_worker_that_is_killed_is_replaced():
    process = worker()
    process.kill()
    process.wait()
    process = worker()
    freeze(process)
    later(process.kill)
    with pytest.raises(CompileError, match="was killed"):
        fresh(2)
    assert fresh(3) == 3


def test_endless_work_ends_at_the_time_limit(monkeypatch):
    process = worker()
    with monkeypatch.context() as patch:
        patch.setenv("SLANG2DRJIT_COMPILE_TIMEOUT", "0.5")
        with pytest.raises(CompileError, match=r"did not finish in 0\.5 s"):
            loadSource("#define D(x) x x\nstatic int a = " + "D(" * 60 + "+1" + ")" * 60 + ";")
    assert not is_running(process.pid)
    assert fresh(2) == 2


@pytest.mark.posix("SIGSTOP")
def test_a_hang_ends_at_the_time_limit(monkeypatch):
    process = worker()
    freeze(process)
    with monkeypatch.context() as patch:
        patch.setenv("SLANG2DRJIT_COMPILE_TIMEOUT", "0.2")
        with pytest.raises(CompileError, match=r"0\.2 s.*SLANG2DRJIT_COMPILE_TIMEOUT"):
            loadSource(f"// {'more than a pipe holds' * 10_000}")
    assert not is_running(process.pid)
    assert fresh(2) == 2


@pytest.mark.parametrize("setting", ["soon", "0", "nan"])
def test_a_bad_time_limit_is_refused(monkeypatch, setting):
    monkeypatch.setenv("SLANG2DRJIT_COMPILE_TIMEOUT", setting)
    with pytest.raises(ArgumentError, match="number of seconds"):
        fresh(1)


def test_a_worker_that_cannot_start_is_an_error(monkeypatch, tmp_path):
    client.stop()
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", str(tmp_path / "absent"))
        with pytest.raises(CompileError, match="could not start"):
            fresh(1)


def test_the_current_folder_cannot_shadow_the_workers_imports(monkeypatch, tmp_path):
    (tmp_path / "ctypes.py").write_text("raise SystemExit(1)")
    monkeypatch.chdir(tmp_path)
    client.stop()
    assert fresh(1) == 1


@pytest.mark.posix("SIGSTOP")
def test_after_ctrl_c_no_late_reply_answers_the_next_request():
    process = worker()
    freeze(process)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            later(lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT))
            fresh(2)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert not is_running(process.pid)
    assert fresh(3) == 3


def test_a_busy_worker_does_not_outlive_its_parent():
    program = """
        import os, uuid, slang2drjit
        from slang2drjit.frontend.slang import client
        slang2drjit.loadSource(f"// {uuid.uuid4()}")
        endless = "#define D(x) x x\\n#define E(x)\\n#define F(x) E(x)\\nstatic int a = "
        endless += "D(" * 60 + "+1" + ")" * 60 + ";"
        announce = lambda: print(client._worker.process.pid, os.getpid(), flush=True)
        unit = slang2drjit.frontend.sources.Unit("/endless.slang", endless)
        client.request("", "describe", unit, meanwhile=announce)
        """
    with start(program) as parent:
        pid, parent_pid = map(int, parent.stdout.readline().split())  # not a venv's launcher
        assert os.name != "posix" or os.getpgid(pid) == pid  # so Ctrl-C does not reach it
        os.kill(parent_pid, signal.SIGTERM)
    wait_until(lambda: not is_running(pid))


@pytest.mark.posix("fork")
def test_a_fork_in_the_middle_of_a_request_disturbs_neither_side():
    program = """
        import os, signal, sys, threading, uuid, slang2drjit
        from slang2drjit.frontend.slang import client
        def fresh(number, padding=""):
            source = f"static const int N = {number}; // {uuid.uuid4()} {padding}"
            print(slang2drjit.loadSource(source).N, flush=True)
        fresh(1)
        process = client._worker.process
        process.send_signal(signal.SIGSTOP)
        thread = threading.Thread(target=fresh, args=(3, "x" * 100_000))
        thread.start()
        while client._lock.acquire(blocking=False):
            client._lock.release()
            thread.join(0.05)
        if os.fork() == 0:
            fresh(2)
            client.stop()
            os._exit(0)
        os.wait()
        process.send_signal(signal.SIGCONT)
        thread.join()
        print(client._worker.process is process, process.pid)
        """
    with start(program) as parent:
        *output, pid = parent.communicate(timeout=120)[0].split()
    assert output == ["1", "2", "3", "True"]
    assert not is_running(pid)


def test_threads_load_and_launch_at_once(ad):
    source = f"""// {uuid.uuid4()}
        float scale(float x) {{ return N * x; }}
        [CUDAKernel] void k(TensorView<float> x, TensorView<float> y) {{ y[0] = scale(x[0]); }}"""
    shared, together = loadSource(source, defines={"N": 10}), threading.Barrier(4)

    def work(number):
        together.wait()
        own = loadSource(source, defines={"N": number})
        together.wait()
        launched = shared.k(x=ad.Float(number)).autoLaunch()
        return own.scale(launched)[0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [0, 10, 40, 90]
