"""What both controllers are given: the pool, the pods and the steps of each workload."""

import csv
import random
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Json = dict[str, Any]

CLASS = Path(__file__).resolve().parent.parent / "scenarios/base/class.yaml"
HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
# Millicores and mebibytes.
DAEMONS = [(50, 64), (100, 64), (100, 64), (100, 64)]
# The older AMD families, which are the cheapest.
SOLD_OUT = ["?5a.*", "?6a.*"]
# Longer than Karpenter's 10 s between passes, its 15 s of validation and a search on a busy machine.
REST: Json = {"rest": {"quietFor": "60s", "atMost": "15m"}}


def requirement(key: str, *values: str, operator: str = "In") -> Json:
    return {"key": key, "operator": operator, "values": list(values)}


def pool(budget: str) -> Json:
    requirements = [
        requirement("kubernetes.io/arch", "amd64"),
        requirement("karpenter.sh/capacity-type", "on-demand"),
        requirement(ZONE, "us-east-1a", "us-east-1b", "us-east-1c"),
        requirement("karpenter.k8s.aws/instance-category", "c", "m", "r"),
        requirement("karpenter.k8s.aws/instance-generation", "2", operator="Gt"),
    ]
    node_class = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}
    return {
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodePool",
        "metadata": {"name": "default"},
        "spec": {
            "disruption": {"consolidateAfter": "5s", "budgets": [{"nodes": budget}]},
            "template": {"spec": {"nodeClassRef": node_class, "requirements": requirements}},
        },
    }


@dataclass(frozen=True)
class Service:
    name: str
    replicas: int
    millicores: int
    mebibytes: int
    zone_spread: bool = False
    # 1 is anti-affinity, and more is a hostname spread with that skew.
    most_per_node: int | None = None

    def deploy(self, **more: Any) -> Json:
        def spread(key: str, skew: int) -> Json:
            selector = {"matchLabels": {"app": self.name}}
            hard = "DoNotSchedule"
            return {"maxSkew": skew, "topologyKey": key, "whenUnsatisfiable": hard, "labelSelector": selector}

        spreads = [spread(ZONE, 1)] if self.zone_spread else []
        if self.most_per_node and self.most_per_node > 1:
            spreads.append(spread(HOSTNAME, self.most_per_node))
        workload = {
            "name": self.name,
            "replicas": self.replicas,
            "requests": {"cpu": f"{self.millicores}m", "memory": f"{self.mebibytes}Mi"},
            "onePerNode": self.most_per_node == 1,
            "podSpec": {"topologySpreadConstraints": spreads},
        }
        return {"deploy": workload | more}

    def scaled_in(self) -> "Service":
        return Service(**vars(self) | {"replicas": round(self.replicas * 0.7)})


@dataclass
class Workload:
    """The figures are taken at its `say` steps."""

    title: str
    steps: list[Json]
    services: list[Service] = field(default_factory=list)
    sold_out: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)


def two_shapes(most_per_node: int | None = None) -> list[Service]:
    shapes = [("small", 900, 3100), ("large", 3500, 28 * 1024)]
    return [Service(name, 500, cpu, memory, most_per_node=most_per_node) for name, cpu, memory in shapes]


def mixed(seed: int, count: int = 40) -> list[Service]:
    """Every fourth service spreads over zones, and every tenth keeps one pod to a node."""
    draw, services = random.Random(seed), []
    for index in range(count):
        millicores = draw.choice([100, 250, 500, 1000, 2000])
        mebibytes, replicas = millicores * draw.choice([1, 2, 4, 8]), draw.randint(3, 50)
        is_apart = index % 10 == 0
        replicas = draw.randint(3, 10) if is_apart else replicas
        name = f"service-{index}"
        services.append(
            Service(name, replicas, millicores, mebibytes, index % 4 == 1, 1 if is_apart else None)
        )
    return services


def traced(trace: Path) -> list[Service]:
    """One service for each size of pod that needs no GPU."""
    with trace.open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["num_gpu"] == "0"]
    sizes = Counter((int(row["cpu_milli"]), int(row["memory_mib"])) for row in rows)
    return [Service(f"size-{index}", pods, *size) for index, (size, pods) in enumerate(sizes.items())]


def say(moment: str) -> Json:
    return {"say": moment}


def expect(*conditions: Json) -> Json:
    return {"expect": {"within": "10m", "that": list(conditions)}}


def all_are(state: str, services: list[Service]) -> Json:
    return expect(
        *({"pods": {"labels": {"app": it.name}, "state": state, "count": it.replicas}} for it in services)
    )


def start() -> list[Json]:
    daemons = [
        {
            "name": f"agent-{index}",
            "kind": "DaemonSet",
            "requests": {"cpu": f"{cpu}m", "memory": f"{memory}Mi"},
        }
        for index, (cpu, memory) in enumerate(DAEMONS)
    ]
    return [*({"deploy": daemon} for daemon in daemons), {"wait": "10s"}, say("start")]


def scale_up(services: list[Service]) -> list[Json]:
    return [*start(), *(it.deploy() for it in services), all_are("running", services), say("running")]


def settle(services: list[Service]) -> list[Json]:
    return [*scale_up(services), REST, say("settled")]


def scale_in(services: list[Service]) -> list[Json]:
    fewer = [it.scaled_in() for it in services]
    scaling = ({"scale": {"object": f"deployment/{it.name}", "replicas": it.replicas}} for it in fewer)
    return [*settle(services), *scaling, REST, say("scaled-in")]


def drift(services: list[Service]) -> list[Json]:
    relabel = {"spec": {"template": {"metadata": {"labels": {"revision": "2"}}}}}
    return [
        *scale_up(services),
        {"mark": "old"},
        say("drift"),
        {"patch": {"object": "nodepool/default", "merge": relabel}},
        expect({"instances": {"before": "old", "count": 0}}, {"pods": {"state": "pending", "count": 0}}),
        say("drifted"),
    ]


def job_waves() -> list[Json]:
    steps = start()
    annotations = {"fake-aws.test/run-for": "45s", "karpenter.sh/do-not-disrupt": "true"}
    for wave in range(2):
        job = Service(f"wave-{wave}", 2000, 500, 1024)
        steps += [
            job.deploy(kind="Job", annotations=annotations),
            expect({"pods": {"labels": {"app": job.name}, "state": "finished"}}),
            expect({"instances": {"count": 0}}, {"pods": {"state": "pending", "count": 0}}),
        ]
    return [*steps, say("finished")]


def lone_pod() -> list[Json]:
    """One pod, and then another whose first launch call finds everything sold out."""
    first, second = Service("first", 1, 1000, 1024), Service("second", 1, 3000, 4096)
    match = {"action": "CreateFleet", "dryRun": False}
    return [
        {"wait": "10s"},
        say("first"),
        first.deploy(),
        all_are("running", [first]),
        {"fault": {"match": match, "error": "InsufficientInstanceCapacity", "times": 1}},
        say("second"),
        second.deploy(),
        all_are("running", [second]),
    ]


def workloads(seeds: list[int], trace: Path | None) -> dict[str, Workload]:
    """By name. The trace's is left out if there is no trace."""
    shapes, spread, few = two_shapes(), two_shapes(5), mixed(seeds[0], 20)
    shortage = [
        {"fault": {"match": {"instanceType": types}, "error": "InsufficientInstanceCapacity"}}
        for types in SOLD_OUT
    ]
    named = {
        "lone-pod": Workload("One pod", lone_pod()),
        "two-shapes": Workload("Two shapes", scale_in(shapes), shapes),
        "spread": Workload("Two shapes, hostname spread", settle(spread), spread),
    }
    for seed in seeds:
        named[f"services-{seed}"] = Workload(f"40 services, seed {seed}", scale_in(mixed(seed)), mixed(seed))
    if trace:
        named["trace"] = Workload("Alibaba trace", settle(traced(trace)), traced(trace))
    return named | {
        "sold-out": Workload("20 services, cheapest sold out", shortage + settle(few), few, SOLD_OUT),
        "rollout": Workload("Two shapes, stock QPS", scale_up(shapes), shapes, env={"TENON_STOCK_QPS": "1"}),
        "drift": Workload("20 services, drift", drift(few), few),
        "jobs": Workload("Two waves of 2,000 job pods", job_waves()),
    }
