"""Time slang2drjit beside its peers, after checking that their results agree.

The status is 1 if a side failed or disagreed. A missed target is only reported.
"""

import argparse
import fnmatch
import importlib.util
import sys
import tempfile
import time
from pathlib import Path

import drjit as dr

from . import peers, processes, report
from .row import Row


def parse() -> tuple[argparse.Namespace, list[Row]]:
    def names(text: str) -> list[str]:
        return [name for name in text.split(",") if name not in ("", "none")]

    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--only", type=names, default=["*"], help="rows, with commas; * matches anything")
    add("--skip", type=names, default=[], help="rows to leave out")
    add("--peers", type=names, help=f"some of {','.join(peers.PEERS)}, or none")
    add("--backend", choices=["cuda", "llvm"], help="default: cuda if there is a GPU")
    add("--out", type=Path, default=Path("out"), help="folder for the JSON and the chart")
    add("--work", type=Path, help="folder that keeps builds between runs")
    add("--rounds", type=int, default=15)
    add("--list", action="store_true", help="name the rows and stop")
    options = parser.parse_args()

    has_gpu = dr.has_backend(dr.JitBackend.CUDA)
    options.backend = options.backend or ("cuda" if has_gpu else "llvm")
    if options.backend == "cuda" and not has_gpu and not options.list:
        parser.error("Dr.Jit found no NVIDIA GPU; use --backend llvm")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if unknown := set(options.peers or []) - set(peers.PEERS):
        parser.error(f"no peer is called {', '.join(unknown)}")
    rows = {n: row for n, row in processes.find_rows().items() if options.backend in row.backends}
    for pattern in options.only + options.skip:
        if not fnmatch.filter(rows, pattern):
            parser.error(f"no {options.backend} row matches '{pattern}': {', '.join(rows)}")

    def listed(name: str, patterns: list[str]) -> bool:
        return any(fnmatch.fnmatch(name, pattern) for pattern in patterns)

    chosen = [r for n, r in rows.items() if listed(n, options.only) and not listed(n, options.skip)]
    return options, sorted(chosen, key=lambda row: row.measure is not None)


def usable_peers(options: argparse.Namespace) -> tuple[str, ...]:
    usable = []
    for peer in peers.PEERS if options.peers is None else options.peers:
        if options.backend not in peers.PEERS[peer][0]:
            continue
        if absent := peers.missing(peer):
            print(f"Leaving out {peer}: {' and '.join(absent)} not installed.")
        else:
            usable.append(peer)
    return tuple(usable)


def main() -> int:
    options, rows = parse()
    if options.list:
        print("\n".join(f"{row.name:<32}{row.title}" for row in rows))
        return 0
    options.out.mkdir(parents=True, exist_ok=True)
    stem = options.out / f"benchmarks-{options.backend}"
    facts, results, start = {"machine": report.machine()}, {}, time.perf_counter()
    with tempfile.TemporaryDirectory(prefix="slang2drjit-benchmarks-") as temporary:
        work = (options.work or Path(temporary)).resolve()
        choices = {"backend": options.backend, "peers": usable_peers(options)}
        choices |= {"rounds": options.rounds, "work": work}
        facts |= {"command": sys.argv[1:], "fast_math": peers.FAST_MATH}
        processes.prepare_environment(work)
        for name, result in processes.run(processes.build(rows, choices), choices):
            results[name] = {"title": processes.find_rows()[name].title, **result}
            elapsed = time.perf_counter() - start
            print(f"[{elapsed:3.0f} s] {report.details(name, results[name])}", flush=True)
            report.write_json(stem.with_suffix(".json"), facts, results)

    device = facts["machine"].get("gpu" if options.backend == "cuda" else "cpu", options.backend)
    print(f"\n{device}\n{report.table(results)}", flush=True)
    if importlib.util.find_spec("matplotlib"):
        report.write_chart(stem.with_suffix(".png"), results, device)
    else:
        print("No chart: matplotlib is not installed.")
    return int(any(map(report.failures, results.values())))


if __name__ == "__main__":
    sys.exit(main())
