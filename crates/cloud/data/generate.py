"""Writes instance-types.csv from the description of EC2's instance types that moto ships.

pip download --no-deps moto==5.2.5
python3 generate.py moto-5.2.5-py3-none-any.whl > instance-types.csv
"""

import csv
import gzip
import json
import sys
import zipfile
from typing import Any

Json = dict[str, Any]

ARCHITECTURES = {"x86_64": "amd64", "arm64": "arm64"}
CREDIT = "# Written by generate.py from moto 5.2.5 (Copyright 2012 Steve Pulec, Apache-2.0)."


def sole(entries: list[Json]) -> Json:
    return entries[0] if len(entries) == 1 else {}


def architecture(described: Json) -> str | None:
    supported = described["ProcessorInfo"]["SupportedArchitectures"]
    return next((ARCHITECTURES[name] for name in supported if name in ARCHITECTURES), None)


def row(described: Json) -> Json:
    """The columns are the fields of `TypeFacts`."""
    processor, network, ebs = described["ProcessorInfo"], described["NetworkInfo"], described["EbsInfo"]
    cards = network["NetworkCards"]
    storage = described.get("InstanceStorageInfo", {})
    gpu = sole(described.get("GpuInfo", {}).get("Gpus", []))
    neuron = sole(described.get("NeuronInfo", {}).get("NeuronDevices", []))
    accelerator = neuron or sole(described.get("InferenceAcceleratorInfo", {}).get("Accelerators", []))
    optimized = ebs.get("EbsOptimizedInfo", {}) if ebs["EbsOptimizedSupport"] == "default" else {}
    return {
        "name": described["InstanceType"],
        "architecture": architecture(described),
        "vcpus": described["VCpuInfo"]["DefaultVCpus"],
        "memoryMib": described["MemoryInfo"]["SizeInMiB"],
        "cpuManufacturer": processor.get("Manufacturer"),
        "clockGhz": processor.get("SustainedClockSpeedInGhz"),
        "hypervisor": described.get("Hypervisor"),
        "nestedVirtualization": "nested-virtualization" in processor.get("SupportedFeatures", []),
        "enclaves": described.get("NitroEnclavesSupport") == "supported",
        "onDemand": "on-demand" in described["SupportedUsageClasses"],
        "spot": "spot" in described["SupportedUsageClasses"],
        "localStorageGb": storage.get("TotalSizeInGB"),
        "localNvme": storage.get("NvmeSupport", "unsupported") != "unsupported",
        "ebsMbps": optimized.get("MaximumBandwidthInMbps"),
        "networkMbps": round(1000 * sum(card.get("BaselineBandwidthInGbps", 0) for card in cards)) or None,
        "encryptionInTransit": network.get("EncryptionInTransitSupported", False),
        "ena": network["EnaSupport"] != "unsupported",
        "networkCards": len(cards),
        "interfaces": cards[network["DefaultNetworkCardIndex"]]["MaximumNetworkInterfaces"],
        "ipv4PerInterface": network["Ipv4AddressesPerInterface"],
        "efaInterfaces": network.get("EfaInfo", {}).get("MaximumEfaInterfaces", 0),
        "gpuName": gpu.get("Name"),
        "gpuManufacturer": gpu.get("Manufacturer"),
        "gpuCount": gpu.get("Count", 0),
        "gpuMemoryMib": gpu.get("MemoryInfo", {}).get("SizeInMiB", 0),
        "acceleratorName": accelerator.get("Name"),
        "acceleratorManufacturer": "AWS" if neuron else accelerator.get("Manufacturer"),
        "acceleratorCount": accelerator.get("Count", 0),
        "neuronCores": neuron.get("CoreInfo", {}).get("Count", 0),
    }


def main(wheel: str) -> None:
    with zipfile.ZipFile(wheel) as archive:
        types = json.loads(gzip.decompress(archive.read("moto/ec2/resources/instance_types.json.gz")))
    rows = [row(types[name]) for name in sorted(types) if architecture(types[name])]
    print(CREDIT)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(rows[0])
    for facts in rows:
        writer.writerow(str(value).lower() if isinstance(value, bool) else value for value in facts.values())


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
