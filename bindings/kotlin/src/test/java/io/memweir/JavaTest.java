package io.memweir;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.util.Map;
import org.junit.jupiter.api.Test;

/** Java needs no argument that it does not care about, and no checked exception. */
class JavaTest {
  @Test
  void objectsAreResources() {
    Properties upload = new Properties(Visibility.HOST_TO_DEVICE).withOwnObject();
    try (Device device = Memweir.openDevice("vulkan:0");
        Stream stream = device.createStream();
        Account account = device.createAccount("model", 4096L);
        Buffer staging = device.allocate(4, upload);
        Buffer ordered = device.allocate(4, stream);
        Buffer weights = account.allocate(8, "weights");
        Buffer tail = weights.crop(4)) {
      staging.asByteBuffer().putFloat(1.5f);
      tail.upload(staging.download());
      assertEquals(1.5f, weights.asByteBuffer().getFloat(4));
      assertEquals(12 + ordered.getSize(), device.memoryStats().getRequestedBytes());
    }
  }

  @Test
  void callbacksAreLambdasThatMayThrow() {
    try (Device device = Memweir.openDevice("sim", Map.of("budget", 0))) {
      device.createStream((point, timeoutNanos) -> point).close();
      device.addFailureHandler(
          (details, retries) -> {
            throw new IOException(details.getCause().name());
          });
      var failure = assertThrows(OutOfMemoryException.class, () -> device.allocate(1));
      assertEquals(failure.getOomCause().name(), failure.getSuppressed()[0].getMessage());
    }
  }

  @Test
  void programsAreChained() {
    try (Device device = Memweir.openDevice("sim");
        Executable executable = new Program().argument("x", 8).output("y", 8, null, "x").compile();
        LoadedExecutable loaded = executable.load(device)) {
      assertTrue(executable.fits(device));
      assertEquals(loaded.get("x").getAddress(), loaded.get("y").getAddress());
    }
  }

  @Test
  void nullIsRefusedByName() {
    var failure = assertThrows(NullPointerException.class, () -> Memweir.device(null));
    assertTrue(failure.getMessage().contains("parameter name"));
  }
}
