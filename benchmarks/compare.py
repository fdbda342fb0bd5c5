"""CPU and added latency for each answer, Toolway beside its peers in one run."""

import argparse
import os
import statistics
from pathlib import Path

from benchmarks import peers
from benchmarks.bench import QUESTION, Bench, Gateway, history, measure, print_head, print_row, request
from benchmarks.plot import plot

GATEWAYS = {
    "Toolway": lambda bench: bench.toolway(),
    "Toolway on SQLite": lambda bench: bench.toolway("sqlite"),
    "Minimal loop": peers.minimal,
    "Byte copier": peers.copier,
    "LiteLLM": peers.litellm,
    "TensorZero": peers.tensorzero,
    "nginx": peers.nginx,
}
# The model's script, whether it streams, the messages, and how many clients ask at once.
WORKLOADS = {
    "loop-stream": ("loop", True, QUESTION, 32),
    "loop": ("loop", False, QUESTION, 32),
    "plain": ("text", False, QUESTION, 32),
    "plain-200kb": ("text", False, history(100) + QUESTION, 32),
    "stream-burst": ("text", True, QUESTION, 32),
    "stream-paced": ("paced", True, QUESTION, 100),
}
TIMED_ALONE = ("loop-stream", "plain", "stream-burst")


def cost_of(gateway, workload, seconds, clients=None):
    model, stream, messages, usual_clients = WORKLOADS[workload]
    fields = gateway.loop_fields if model == "loop" else {}
    if fields is None:
        return None
    body = request(gateway.model_prefix + model, stream, messages, **fields)
    cost = measure(gateway, body, clients or usual_clients, seconds)
    if cost.failures:
        print(f"{workload}: {cost.failures} answers were wrong")
    return cost


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--only", default=",".join(GATEWAYS), help="gateways, joined by commas")
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--passes", type=int, default=3, help="over all gateways; the median is shown")
    parser.add_argument("--plot", type=Path, help="an SVG file to write")
    options = parser.parse_args()
    names, alone = options.only.split(","), [name for name in TIMED_ALONE if name in options.workloads]
    cpu, latency = ({workload: {} for workload in workloads} for workloads in (options.workloads, alone))
    with Bench() as bench:
        direct = Gateway(bench.backend_port, os.getpid())
        baseline = {
            workload: cost_of(direct, workload, 1, 1).median_ms for workload in alone if workload != "loop-stream"
        }
        for name in names * options.passes:
            with GATEWAYS[name](bench) as gateway:
                for workload in options.workloads:
                    if cost := cost_of(gateway, workload, options.seconds):
                        cpu[workload].setdefault(name, []).append(cost.cpu_ms)
                for workload in alone:
                    if cost := cost_of(gateway, workload, 1, clients=1):
                        latency[workload].setdefault(name, []).append(cost.median_ms - baseline.get(workload, 0))
    for title, table in (("CPU, ms", cpu), ("Added latency, ms", latency)):
        print_head(title, *names)
        for workload, row in table.items():
            row.update({name: statistics.median(figures) for name, figures in row.items()})
            print_row(workload, *map(row.get, names))
    if options.plot:
        options.plot.write_text(plot(cpu))


if __name__ == "__main__":
    main()
