#!/usr/bin/env python3
"""Runs Tenon and Karpenter in turn on the same workloads, and writes tables and a chart.

Both get a real control plane, the same fake cloud, catalogue, prices, manifests and budgets. It needs
scipy and matplotlib. Karpenter listens on every interface, so run it in a network namespace:

    KARPENTER_BIN=... unshare --net sh -c 'ip link set lo up && e2e/benchmark/head_to_head.py TENON OUT'
"""

import argparse
from pathlib import Path

from bound import Machine, catalog, lower_bound
from figures import Figures, Measure, Run
from meter import Bench
from report import Result, chart, details, failures, summary
from workloads import Workload, say, workloads

CONTROLLERS = ["tenon", "karpenter"]


def bounds(machines: list[Machine], workload: Workload) -> Figures:
    fewer = [service.scaled_in() for service in workload.services]
    bills = [
        (Measure.FIRST_BILL, "running", workload.services),
        (Measure.SETTLED_BILL, "settled", workload.services),
        (Measure.DRIFTED_BILL, "drifted", workload.services),
        (Measure.SCALED_IN_BILL, "scaled-in", fewer),
    ]
    return {
        measure: lower_bound(machines, services, workload.sold_out)
        for measure, moment, services in bills
        if say(moment) in workload.steps
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tenon", help="the tenon program")
    parser.add_argument(
        "out", type=Path, help="a folder for the results; runs that it holds are not repeated"
    )
    parser.add_argument("--workload", nargs="+", help="default: all")
    parser.add_argument("--controller", nargs="+", choices=CONTROLLERS, default=CONTROLLERS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[103, 104], help="each draws 40 services")
    parser.add_argument("--trace", type=Path, help="a CSV file with cpu_milli, memory_mib and num_gpu")
    parser.add_argument("--budget", default="100%", help="the pool's disruption budget")
    parser.add_argument("--cluster", choices=["local", "sim"], default="local", help="sim runs only Tenon")
    options = parser.parse_args()
    known = workloads(options.seeds, options.trace)
    if unknown := set(options.workload or []) - set(known):
        parser.error(f"there is no workload {min(unknown)}; choose from {', '.join(known)}")
    controllers = ["tenon"] if options.cluster == "sim" else options.controller

    bench, machines = (
        Bench(options.tenon, options.cluster, options.budget, options.out),
        catalog(options.tenon),
    )
    results = []
    for name in options.workload or known:
        runs = {controller: Run(*bench.run(name, known[name], controller)) for controller in controllers}
        results.append(Result(known[name].title, runs, bounds(machines, known[name])))

    tables = [summary(results)] if set(controllers) == set(CONTROLLERS) else []
    text = "\n\n".join([*tables, details(results, controllers), failures(results)]).strip()
    (options.out / "results.md").write_text(text + "\n")
    chart(results, options.out / "bills.png")
    print(text)


if __name__ == "__main__":
    main()
