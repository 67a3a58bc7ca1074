"""The few calls to Vulkan that the tests make themselves, on a device's handles."""

import ctypes
from ctypes import byref, c_uint32, c_uint64, c_void_p

import memweir

SEMAPHORE_CREATE_INFO = 9
SEMAPHORE_TYPE_CREATE_INFO = 1000207002
SEMAPHORE_SIGNAL_INFO = 1000207005
SEMAPHORE_TYPE_TIMELINE = 1
ERROR_DEVICE_LOST = -4

LookUp = ctypes.CFUNCTYPE(c_void_p, c_void_p, ctypes.c_char_p)
AllocateMemory = ctypes.CFUNCTYPE(ctypes.c_int32, c_void_p, c_void_p, c_void_p, c_void_p)


def _structure(kind: int, chained: int, *fields: c_uint32 | c_uint64) -> ctypes.Structure:
    values = [c_uint32(kind), c_void_p(chained), *fields]
    layout = [(f"field{index}", type(value)) for index, value in enumerate(values)]
    return type("Structure", (ctypes.Structure,), {"_fields_": layout})(*values)


class VulkanCalls:
    def __init__(self, handles: memweir.VulkanHandles) -> None:
        self._loader = ctypes.CDLL("libvulkan.so.1")
        self._device = c_void_p(handles.device)

    def _function(self, name: str, result: type | None = ctypes.c_int32):
        look_up = LookUp(("vkGetDeviceProcAddr", self._loader))
        address = look_up(self._device, name.encode())
        return ctypes.CFUNCTYPE(result)(address or look_up(self._device, f"{name}KHR".encode()))

    def create_timeline(self) -> int:
        kind = _structure(
            SEMAPHORE_TYPE_CREATE_INFO, 0, c_uint32(SEMAPHORE_TYPE_TIMELINE), c_uint64(0)
        )
        info = _structure(SEMAPHORE_CREATE_INFO, ctypes.addressof(kind), c_uint32(0))
        semaphore = c_uint64()
        create = self._function("vkCreateSemaphore")
        assert create(self._device, byref(info), None, byref(semaphore)) == 0
        return semaphore.value

    def signal(self, semaphore: int, value: int) -> None:
        info = _structure(SEMAPHORE_SIGNAL_INFO, 0, c_uint64(semaphore), c_uint64(value))
        assert self._function("vkSignalSemaphore")(self._device, byref(info)) == 0

    def destroy_semaphore(self, semaphore: int) -> None:
        self._function("vkDestroySemaphore", None)(self._device, c_uint64(semaphore), None)


class LosableDriver:
    """The system's Vulkan, in which vkAllocateMemory finds the device lost once `lost` is set."""

    def __init__(self) -> None:
        self.lost = False
        loader = ctypes.CDLL("libvulkan.so.1")
        self._real_allocate = AllocateMemory(("vkAllocateMemory", loader))
        self._replacements = {
            b"vkAllocateMemory": AllocateMemory(self._allocate),
            b"vkGetInstanceProcAddr": self._replacing(LookUp(("vkGetInstanceProcAddr", loader))),
            b"vkGetDeviceProcAddr": self._replacing(LookUp(("vkGetDeviceProcAddr", loader))),
        }

    def address_of(self, name: bytes) -> int:
        return ctypes.cast(self._replacements[name], c_void_p).value

    def _replacing(self, real):
        return LookUp(
            lambda owner, name: (
                self.address_of(name) if name in self._replacements else real(owner, name)
            )
        )

    def _allocate(self, *arguments: int) -> int:
        return ERROR_DEVICE_LOST if self.lost else self._real_allocate(*arguments)
