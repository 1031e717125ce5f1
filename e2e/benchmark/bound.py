"""The hourly price below which no set of nodes holds a workload."""

import json
import re
import subprocess
from dataclasses import dataclass
from fnmatch import fnmatch

import numpy
from scipy.optimize import linprog
from scipy.sparse import lil_matrix
from workloads import CLASS, DAEMONS, Service, pool

# The least that the fake cloud's nodes lose of their memory.
MEMORY_OVERHEAD = "0.046"
MEBIBYTES = {"": 2**-20, "Ki": 2**-10, "Mi": 1, "Gi": 2**10, "Ti": 2**20}


@dataclass(frozen=True)
class Machine:
    name: str
    price: float
    # Millicores, mebibytes and pods, after the daemons.
    room: tuple[float, float, float]


def catalog(tenon: str) -> list[Machine]:
    command = [
        tenon,
        "catalog",
        "-f",
        CLASS,
        "-",
        "-o",
        "json",
        "--vm-memory-overhead-percent",
        MEMORY_OVERHEAD,
    ]
    listed = subprocess.run(
        command, input=json.dumps(pool("100%")), stdout=subprocess.PIPE, text=True, check=True
    )
    machines = []
    for entry in json.loads(listed.stdout):
        cpu, memory, pods = (entry["allocatable"][name] for name in ["cpu", "memory", "pods"])
        amount, unit = re.split(r"(?<=\d)(?!\d)", memory)
        room = (
            (int(cpu[:-1]) if cpu.endswith("m") else int(cpu) * 1000) - sum(cpu for cpu, _ in DAEMONS),
            int(amount) * MEBIBYTES[unit] - sum(memory for _, memory in DAEMONS),
            int(pods) - len(DAEMONS),
        )
        price = min(offering["pricePerHour"] for offering in entry["offerings"])
        machines.append(Machine(entry["instanceType"], price, room))
    return machines


def lower_bound(machines: list[Machine], services: list[Service], sold_out: list[str]) -> float:
    """Fractional nodes, summed room for each type, and no more of a service on a node than fit."""
    useful: list[Machine] = []
    for machine in sorted(machines, key=lambda machine: machine.price):
        is_beaten = any(numpy.greater_equal(kept.room, machine.room).all() for kept in useful)
        if min(machine.room) > 0 and not is_beaten and not any(fnmatch(machine.name, it) for it in sold_out):
            useful.append(machine)

    # Each type has a column for its nodes, and then one for each service's pods on them.
    width, height = 1 + len(services), 3 + len(services)
    prices = numpy.zeros(len(useful) * width)
    fits, placed = lil_matrix((len(useful) * height, len(prices))), lil_matrix((len(services), len(prices)))
    for index, machine in enumerate(useful):
        nodes, row = index * width, index * height
        prices[nodes] = machine.price
        fits[row : row + 3, nodes] = numpy.negative([machine.room]).T
        for offset, service in enumerate(services):
            pods, request = nodes + 1 + offset, (service.millicores, service.mebibytes, 1)
            most = min(room // amount for room, amount in zip(machine.room, request, strict=True) if amount)
            fits[row : row + 3, pods] = numpy.array([request]).T
            fits[row + 3 + offset, nodes] = -min(most, service.most_per_node or most)
            fits[row + 3 + offset, pods] = placed[offset, pods] = 1
    replicas = [service.replicas for service in services]
    return linprog(prices, A_ub=fits, b_ub=numpy.zeros(fits.shape[0]), A_eq=placed, b_eq=replicas).fun
