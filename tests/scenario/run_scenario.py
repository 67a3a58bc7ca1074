"""Usage: run_scenario.py scenario.txt DEVICE"""

import dataclasses
import sys
from pathlib import Path

import memweir


class Scenario:
    def __init__(self, device: memweir.Device, script: Path) -> None:
        self.device = device
        self.script = script
        self.buffers: dict[int, memweir.Buffer] = {}
        self.streams: dict[int, memweir.Stream] = {}
        self.accounts: dict[int, memweir.Account] = {}

    def step(self, verb: str, a: int = 0, b: int = 0, c: int = 0, d: int = 0, e: int = 0) -> None:
        device, buffers, streams = self.device, self.buffers, self.streams
        match verb:
            case "stream":
                streams[a] = device.create_stream()
            case "account":
                self.accounts[a] = device.create_account("account", limit=b)
            case "allocate":
                account = self.accounts.get(e)
                buffers[a] = device.allocate(b, c or 256, streams.get(d), account=account)
            case "map":
                buffers[a] = device.map_file(self.script, b, c)
            case "crop":
                buffers[a] = buffers[b].crop(c, d)
            case "retain":
                buffers[a].retain()
            case "use":
                buffers[a].record_use(streams[b])
            case "free":
                buffers[a].free(streams.get(b))
            case "submit":
                streams[a].submit()
            case "advance":
                streams[a].advance()
            case "budget":
                device.set_budget(a)
            case "trim":
                device.trim(a)
            case "reset":
                device.reset_peak_memory_stats()
            case _:
                raise ValueError(f"unknown step {verb}")

    def figures(self) -> list[object]:
        stats = self.device.memory_stats()
        if stats.device_memory_source != memweir.MemorySource.SIMULATED:
            stats = dataclasses.replace(stats, device_free_bytes=0)
        return [
            *map(int, dataclasses.astuple(stats)),
            *self.device.accounting_snapshot(),
            self.device.failure_report().to_json().replace(" ", ""),
        ]

    def run(self) -> None:
        for line in self.script.read_text().splitlines():
            if line[:1].isalpha():
                verb, *numbers = line.partition("#")[0].split()
                cause = 0
                try:
                    self.step(verb, *map(int, numbers))
                except memweir.OutOfMemoryError as error:
                    cause = list(memweir.OomCause).index(error.cause) + 1
                print(verb, cause, *self.figures())


if __name__ == "__main__":
    Scenario(memweir.open_device(sys.argv[2], park_timeout_ms=10), Path(sys.argv[1])).run()
