#!/usr/bin/env python3
"""Times servers side by side through HTTP, on the same models and the same requests.

    scripts/compare_servers.py model.gguf --json results.json \\
      --server 'conclave=build/conclave serve' \\
      --server 'llama.cpp=llama-server -np 8 -kvu -c 16384 -fa on'

Each command is run alone, with `-m MODEL --port N` added. It must hold 8 requests at once, and one of 8240 tokens.
The servers take turns, and the table has the median of the rounds. A ratio above 1 means that the first server beats
the best of the others. If one of those fails at a workload, it is left out of that row.
"""

import argparse
import json
import os
import shlex
import shutil
import signal
import statistics
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from server_workloads import WORKLOADS, Measure, ServerError


@dataclass
class Row:
    model: str
    measure: str
    unit: str
    lower_is_better: bool
    samples: dict[str, list[float]]  # By server, less those that failed.
    medians: dict[str, float]
    best_peer: str | None
    ratio: float | None


def make_row(model: str, measure: Measure, samples: dict[str, list[float]]) -> Row:
    medians = {server: statistics.median(values) for server, values in samples.items()}
    own, *peers = medians
    best = (min if measure.lower_is_better else max)(peers, key=medians.__getitem__) if peers else None
    ratio = None if best is None else (medians[own] / medians[best]) ** (-1 if measure.lower_is_better else 1)
    return Row(model, measure.name, measure.unit, measure.lower_is_better, samples, medians, best, ratio)


def compare(model: Path, workload: str, servers: dict[str, str], rounds: int) -> list[Row]:
    runs: dict[str, list[list[float]]] = {name: [] for name in servers}
    for seed in range(rounds):
        for name in list(runs):
            place = f"{model.stem}, {workload}, round {seed + 1}, {name}"
            try:
                runs[name].append(WORKLOADS[workload].run(servers[name], model, seed))
                print(f"{place}: {', '.join(map(figure, runs[name][-1]))}", file=sys.stderr)
            except ServerError as error:
                if name == next(iter(servers)):
                    raise ServerError(f"{place}: {error}") from error
                print(f"{place}: failed: {error}", file=sys.stderr)
                del runs[name]
    return [
        make_row(model.stem, measure, {name: [run[index] for run in done] for name, done in runs.items()})
        for index, measure in enumerate(WORKLOADS[workload].measures)
    ]


def read_into_page_cache(model: Path) -> None:
    """Or the first server would pay for the disk. Of a split GGUF, this reads every part."""
    stem, _, count = model.stem.rpartition("-00001-of-")
    parts = [model.with_stem(f"{stem}-{part + 1:05}-of-{count}") for part in range(int(count))] if stem else [model]
    for part in parts:
        with part.open("rb") as file:
            while file.read(1 << 24):
                pass


def figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def markdown(rows: list[Row], servers: list[str]) -> str:
    lines = [["Model", "Workload", *servers, "Ratio"], ["---", "---", *["--:"] * (len(servers) + 1)]]
    for row in rows:
        medians = [figure(row.medians[name]) if name in row.medians else "failed" for name in servers]
        lines.append([row.model, f"{row.measure}, {row.unit}", *medians, f"{row.ratio:.2f}" if row.ratio else ""])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def write_json(path: Path, rows: list[Row], servers: dict[str, str]) -> None:
    names = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    machine = {"processor": names[0].partition(": ")[2] if names else "", "cpus": len(os.sched_getaffinity(0))}
    path.write_text(json.dumps(machine | {"servers": servers, "rows": list(map(asdict, rows))}, indent=2) + "\n")


def parse_servers(entries: list[str]) -> dict[str, str]:
    servers: dict[str, str] = {}
    for entry in entries:
        name, _, command = entry.partition("=")
        if not name or not command.strip() or name in servers:
            raise ValueError(f'--server takes NAME=COMMAND, with a new name each time, not "{entry}"')
        program, *flags = shlex.split(command)
        program = os.path.expanduser(program)  # No shell does so within quotes.
        if not shutil.which(program):
            raise ValueError(f"there is no program {program}")
        servers[name] = shlex.join([program, *flags])
    return servers


def run(args: argparse.Namespace) -> None:
    servers, workloads = parse_servers(args.server), args.only.split(",")
    if unknown := [name for name in workloads if name not in WORKLOADS]:
        raise ValueError(f'there is no workload "{unknown[0]}"; there are {", ".join(WORKLOADS)}')
    if args.rounds < 1:
        raise ValueError("--rounds must be 1 or more")
    if missing := [model for model in args.models if not model.is_file()]:
        raise ValueError(f"there is no file {missing[0]}")
    if args.json and not args.json.parent.is_dir():
        raise ValueError(f"there is no folder {args.json.parent}")
    rows: list[Row] = []
    try:
        for model in args.models:
            read_into_page_cache(model)
            for workload in workloads:
                rows += compare(model, workload, servers, args.rounds)
    finally:  # A whole run may take hours, so what there is outlasts a failure or Ctrl-C.
        if rows:
            print(markdown(rows, list(servers)))
            if args.json:
                write_json(args.json, rows, servers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path, nargs="+", metavar="MODEL", help="a GGUF file")
    parser.add_argument("--server", action="append", required=True, metavar="NAME=COMMAND", help="once for each")
    parser.add_argument("--only", default=",".join(WORKLOADS), metavar="WORKLOADS", help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every sample here, for plot_comparison.py")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the running server is stopped too.
    try:
        run(parser.parse_args())
    except (OSError, ValueError, ServerError) as error:
        parser.exit(1, f"error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130)


if __name__ == "__main__":
    main()
