"""Installs conda-forge packages without conda: fetch_tools.py FOLDER PACKAGE..."""

import asyncio
import os
import sys
import tempfile
from pathlib import Path

import rattler


async def install(folder: Path, packages: list[str]) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent) as downloads:
        records = await rattler.solve(
            ["conda-forge"],
            packages,
            gateway=rattler.Gateway(cache_dir=Path(downloads)),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, folder, cache_dir=Path(downloads), show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), sys.argv[2:]))
    # rattler's threads can crash an interpreter that is shutting down.
    os._exit(0)
