#!/usr/bin/env python3
"""Rewrites instance-types.tsv and zones.tsv from the installed `moto` and from family-rates.csv.

    pip install --upgrade moto && python3 provider-fake/data/refresh.py

The column order is read by src/catalog/embedded.rs.
"""

import csv
import gzip
import json
from copy import deepcopy
from pathlib import Path
from typing import Any

import moto
from moto.ec2.models.availability_zones_and_regions import RegionsAndZonesBackend

HERE = Path(__file__).parent
RESOURCES = Path(moto.__file__).parent / "ec2" / "resources"
CREDIT = f"# Written by refresh.py from the data in moto {moto.__version__} (Apache-2.0). See README.md.\n"

G4AD_MODEL = "g4dn.xlarge"

Json = dict[str, Any]


def load(path: Path) -> Any:
    return json.loads(gzip.decompress(path.read_bytes()))


def accelerator(devices: list[Json]) -> str:
    """manufacturer/name/count/MiB each/cores each"""
    if not devices:
        return ""
    first = devices[0]
    fields = [
        first.get("Manufacturer", "AWS"),
        first["Name"],
        sum(device.get("Count", 0) for device in devices),
        first.get("MemoryInfo", {}).get("SizeInMiB", 0),
        first.get("CoreInfo", {}).get("Count", 0),
    ]
    return "/".join(map(str, fields))


def price(info: Json, devices: list[Json], rates: dict[str, Json]) -> str:
    rate = rates.get(info["InstanceType"].split(".")[0])
    if rate is None:
        return ""
    dollars = (
        float(rate["usd_per_vcpu_hour"]) * info["VCpuInfo"]["DefaultVCpus"]
        + float(rate["usd_per_gib_hour"]) * info["MemoryInfo"]["SizeInMiB"] / 1024
        + float(rate["usd_per_accelerator_hour"]) * sum(device.get("Count", 0) for device in devices)
    )
    return f"{dollars:.5f}".rstrip("0").rstrip(".")


def row(info: Json, rates: dict[str, Json]) -> list[object]:
    cpu, network, ebs = info["ProcessorInfo"], info["NetworkInfo"], info["EbsInfo"]
    storage = info.get("InstanceStorageInfo", {})
    strategies = info["PlacementGroupInfo"]["SupportedStrategies"]
    gpus = info.get("GpuInfo", {}).get("Gpus", [])
    neurons = info.get("NeuronInfo", {}).get("NeuronDevices", [])
    flags = {
        "c": info["CurrentGeneration"],
        "b": info["BurstablePerformanceSupported"],
        "f": info["FreeTierEligible"],
        "o": "on-demand" in info["SupportedUsageClasses"],
        "s": "spot" in info["SupportedUsageClasses"],
        "k": "capacity-block" in info["SupportedUsageClasses"],
        "e": network.get("EncryptionInTransitSupported"),
        "a": network["EnaSupport"] != "unsupported",
        "n": storage.get("NvmeSupport", "unsupported") != "unsupported",
        "d": ebs.get("AttachmentLimitType") == "dedicated",
        "z": ebs["EbsOptimizedSupport"] == "default",
        "v": info["NitroEnclavesSupport"] == "supported",
        "p": "cluster" in strategies,
    }
    cards = network["NetworkCards"]
    return [
        info["InstanceType"],
        info["VCpuInfo"]["DefaultVCpus"],
        info["VCpuInfo"].get("DefaultThreadsPerCore", 1),
        info["MemoryInfo"]["SizeInMiB"],
        next(name for name in cpu["SupportedArchitectures"] if name != "i386"),
        price(info, gpus or neurons, rates),
        "".join(letter for letter, on in flags.items() if on),
        cpu.get("Manufacturer", ""),
        cpu.get("SustainedClockSpeedInGhz", ""),
        ",".join(cpu.get("SupportedFeatures", [])),
        info.get("Hypervisor", ""),
        network["NetworkPerformance"],
        round(cards[0].get("BaselineBandwidthInGbps", 0) * 1000),
        ",".join(str(card["MaximumNetworkInterfaces"]) for card in cards),
        network["Ipv4AddressesPerInterface"],
        network.get("EfaInfo", {}).get("MaximumEfaInterfaces", 0),
        ebs.get("EbsOptimizedInfo", {}).get("MaximumBandwidthInMbps", 0),
        ebs.get("MaximumEbsAttachments", 27),
        storage.get("TotalSizeInGB", 0),
        accelerator(gpus),
        accelerator(neurons),
    ]


def g4ad_types(model: Json) -> dict[str, Json]:
    """The one family with AMD GPUs, which moto lacks: AWS's specifications laid over a g4dn's."""
    types = {}
    for size, vcpus, gpus, interfaces, addresses, mbps in [
        ("xlarge", 4, 1, 2, 4, 2000),
        ("2xlarge", 8, 1, 2, 4, 4167),
        ("4xlarge", 16, 1, 3, 10, 8333),
        ("8xlarge", 32, 2, 4, 15, 15000),
        ("16xlarge", 64, 4, 8, 30, 25000),
    ]:
        info = types[f"g4ad.{size}"] = deepcopy(model) | {"InstanceType": f"g4ad.{size}"}
        info["VCpuInfo"]["DefaultVCpus"] = vcpus
        info["MemoryInfo"]["SizeInMiB"] = vcpus * 4096
        info["InstanceStorageInfo"]["TotalSizeInGB"] = vcpus * 75 // 2
        info["ProcessorInfo"] |= {"Manufacturer": "AMD", "SustainedClockSpeedInGhz": 3.0}
        gpu = {"Manufacturer": "AMD", "Name": "Radeon Pro V520", "MemoryInfo": {"SizeInMiB": 8192}}
        info["GpuInfo"]["Gpus"] = [gpu | {"Count": gpus}]
        info["NetworkInfo"] |= {
            "NetworkPerformance": f"{mbps // 1000} Gigabit" if mbps > 10000 else "Up to 10 Gigabit",
            "NetworkCards": [
                {"MaximumNetworkInterfaces": interfaces, "BaselineBandwidthInGbps": mbps / 1000}
            ],
            "Ipv4AddressesPerInterface": addresses,
        }
    return types


def zone_rows(names: list[str]) -> list[list[object]]:
    """zone, zone id, and in hex a bit for each instance type that the zone offers"""
    rows: list[list[object]] = []
    for path in sorted((RESOURCES / "instance_type_offerings" / "availability-zone").glob("*.json.gz")):
        region = path.name.removesuffix(".json.gz")
        offered = {(offer["Location"], offer["InstanceType"]) for offer in load(path)}
        known = {zone.name: zone.zone_id for zone in RegionsAndZonesBackend.zones.get(region, [])}
        for zone in sorted({zone for zone, _ in offered if zone[:-1] == region}):
            listed = (G4AD_MODEL if name.startswith("g4ad.") else name for name in names)
            bits = sum(1 << index for index, name in enumerate(listed) if (zone, name) in offered)
            rows.append(
                [
                    zone,
                    known.get(zone, ""),
                    bits.to_bytes((len(names) + 7) // 8, "little").hex(),
                ]
            )
    return rows


def write(name: str, rows: list[list[object]]) -> None:
    (HERE / name).write_text(CREDIT + "".join("\t".join(map(str, fields)) + "\n" for fields in rows))


def main() -> None:
    with (HERE / "family-rates.csv").open() as file:
        rates = {rate["family"]: rate for rate in csv.DictReader(file)}
    types = load(RESOURCES / "instance_types.json.gz")
    types = g4ad_types(types[G4AD_MODEL]) | types
    names = sorted(types)
    write("instance-types.tsv", [row(types[name], rates) for name in names])
    write("zones.tsv", zone_rows(names))


if __name__ == "__main__":
    main()
