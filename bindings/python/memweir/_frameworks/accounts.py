"""A framework's accounts in the shared pools."""

import threading

from memweir._account import Account
from memweir._open import device


class FrameworkAccounts:
    """One account for each device, made on first use, so that installing starts no driver."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._accounts: dict[str, Account] = {}
        self._opening = threading.RLock()

    def on(self, device_name: str) -> Account:
        if device_name not in self._accounts:
            with self._opening:
                if device_name not in self._accounts:
                    self._accounts[device_name] = device(device_name).create_account(self._name)
        return self._accounts[device_name]
