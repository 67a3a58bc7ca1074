package io.memweir.internal

import io.memweir.Device
import java.nio.file.Path

internal object DeviceRecord : Call("MW_Device_Record") {
    val device = word()
    val stop = flag()
    val maxEvents = word()
    val path = word()
    val stack = word()
    val userContext = word()
    val release = word()
}

internal object DeviceSnapshot : Call("MW_Device_Snapshot") {
    val device = word()
    val path = word()
    val write = word()
    val userContext = word()
}

internal fun Device.beginRecording(path: Path?, maxEvents: Long?): Unit = call(DeviceRecord) {
    require(maxEvents == null || maxEvents > 0) { "maxEvents must be above 0, not $maxEvents" }
    it.device.value = open()
    it.maxEvents.value = maxEvents ?: 0
    it.path.value = if (path != null) pathText(path, "write") else 0
    send()
}

internal fun Device.endRecording(): Unit = call(DeviceRecord) {
    it.device.value = open()
    it.stop.value = true
    send()
}

internal fun Device.writeSnapshot(path: Path): Unit = call(DeviceSnapshot) {
    it.device.value = open()
    it.path.value = pathText(path, "write")
    send()
}
