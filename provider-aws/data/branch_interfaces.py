"""Prints branch-interfaces.txt from the VPC resource controller's pkg/aws/vpc/limits.go.

Usage: python3 branch_interfaces.py limits.go > branch-interfaces.txt
"""

import re
import sys
from collections import defaultdict
from pathlib import Path

ENTRY = re.compile(
    r'"([\w-]+)\.([\w-]+)": \{.*?IsTrunkingCompatible:\s+(\w+),\s+BranchInterface:\s+(\d+)',
    re.DOTALL,
)


def main(limits: Path) -> None:
    families: dict[str, list[str]] = defaultdict(list)
    for family, size, trunking, count in ENTRY.findall(limits.read_text()):
        if trunking == "true" and count != "0":
            families[family].append(f"{size}={count}")
    for family, sizes in sorted(families.items()):
        print(family, *sizes)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
