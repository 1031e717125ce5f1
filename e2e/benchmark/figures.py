"""The measures of one run, from the cloud's and the API server's records."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from itertools import pairwise

from meter import Usage
from workloads import Json


class Measure(StrEnum):
    """Lower is better for each."""

    TO_LAUNCH_CALL = "From a Deployment to the launch call, s"
    TO_RELAUNCH = "From a capacity error to a launch, s"
    TO_RUN = "Until every pod runs, s"
    FIRST_NODES = "Nodes once every pod runs"
    FIRST_BILL = "Bill once every pod runs, $/h"
    SETTLED_BILL = "Bill once settled, $/h"
    SETTLING_EVICTIONS = "Evictions after the scale-up"
    SCALED_IN_BILL = "Bill after scale-in, $/h"
    TO_SCALE_IN = "From scale-in to within 1% of that bill, s"
    SCALE_IN_EVICTIONS = "Evictions for each $/h that scale-in saves"
    MOST_EVICTIONS = "Most evictions of one replica after scale-in"
    TO_DRIFT = "Until every drifted node is gone, s"
    DRIFTED_BILL = "Bill after drift, $/h"
    TO_FINISH = "Until the jobs and their nodes are gone, s"
    SPENT = "Spent on the jobs, $"
    MEMORY = "Peak memory, MiB"
    CPU = "CPU time, s"
    CALLS = "AWS calls"
    WRITES = "API server writes"


Figures = dict[Measure, float]


@dataclass
class Run:
    record: Json
    usage: Usage

    @cached_property
    def at(self) -> dict[str, float]:
        """When each step began, by its text."""
        return {step["text"]: step["at"] for step in self.record["steps"]}

    def sample(self, moment: str) -> Json:
        return [sample for sample in self.record["samples"] if sample["at"] <= self.at[moment]][-1]

    def bill(self, moment: str) -> float:
        return self.sample(moment)["costPerHour"]

    def events(self, reason: str, start: str, end: str | None = None) -> list[Json]:
        since, until = self.at[start], self.at[end] if end else self.record["duration"]
        seen = (event for event in self.record["events"] if event["source"] in ["watch", "cloud"])
        return [event for event in seen if event["reason"] == reason and since <= event["at"] <= until]

    def evicted(self, start: str, end: str) -> list[str]:
        pods = (event["object"] for event in self.events("Evicted", start, end))
        return [pod for pod in pods if "/agent-" not in pod]

    def most_evictions(self, start: str, end: str) -> int:
        predecessors = {event["object"]: event["message"] for event in self.events("Replaces", start, end)}
        times: dict[str | None, int] = {}
        for pod in self.evicted(start, end):
            times[pod] = times.get(predecessors.get(pod), 0) + 1
        return max(times.values(), default=0)

    def figures(self) -> Figures:
        """Those for which the run came far enough."""
        at, found = self.at, Figures()
        if "second" in at:
            fleets = [call["at"] for call in self.record["calls"] if call["action"] == "CreateFleet"]
            first, refused = (next(time for time in fleets if time > at[it]) for it in ["first", "second"])
            return {
                Measure.TO_LAUNCH_CALL: first - at["first"],
                Measure.TO_RELAUNCH: self.events("Launched", "second")[0]["at"] - refused,
            }
        if "drifted" in at:
            found[Measure.TO_DRIFT] = at["drifted"] - at["drift"]
            found[Measure.DRIFTED_BILL] = self.bill("drifted")
        elif "running" in at:
            found[Measure.TO_RUN] = at["running"] - at["start"]
            found[Measure.FIRST_NODES] = self.sample("running")["instances"]
            found[Measure.FIRST_BILL] = self.bill("running")
        if "settled" in at:
            found[Measure.SETTLED_BILL] = self.bill("settled")
            found[Measure.SETTLING_EVICTIONS] = len(self.evicted("start", "settled"))
        if "scaled-in" in at:
            found |= self.scale_in()
        if "finished" in at:
            steps = pairwise(self.record["samples"])
            found[Measure.TO_FINISH] = at["finished"] - at["start"]
            found[Measure.SPENT] = sum(a["costPerHour"] * (b["at"] - a["at"]) for a, b in steps) / 3600
        found[Measure.CALLS] = sum(call["service"] != "dns" for call in self.record["calls"])
        used = {Measure.MEMORY: self.usage.peak_mib, Measure.CPU: self.usage.cpu_seconds}
        return found | (used | {Measure.WRITES: self.usage.writes} if self.usage.peak_mib else {})

    def scale_in(self) -> Figures:
        start, end, final = self.at["settled"], self.at["scaled-in"], self.bill("scaled-in")
        steps = ((a, b) for a, b in pairwise(self.record["samples"]) if start <= b["at"] <= end)
        unsettled = [b["at"] for a, b in steps if abs(a["costPerHour"] - final) > 0.01 * final]
        evictions, saved = len(self.evicted("settled", "scaled-in")), self.bill("settled") - final
        if saved <= 0:
            return {Measure.SCALED_IN_BILL: final}
        return {
            Measure.SCALED_IN_BILL: final,
            Measure.TO_SCALE_IN: max(unsettled, default=start) - start,
            Measure.SCALE_IN_EVICTIONS: evictions / saved,
            Measure.MOST_EVICTIONS: self.most_evictions("settled", "scaled-in"),
        }
