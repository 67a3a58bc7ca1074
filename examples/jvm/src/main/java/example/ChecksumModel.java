package example;

import io.memweir.Buffer;
import io.memweir.Device;
import io.memweir.Memweir;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.zip.CRC32;

/** Maps a model of any size, copies it to a device, and checks the copy. Arguments: FILE DEVICE. */
public final class ChecksumModel {
  public static void main(String[] arguments) {
    Device device = Memweir.device(arguments[1]);
    try (Buffer file = Memweir.device("host").mapFile(Path.of(arguments[0]));
        Buffer weights = device.allocate(file.getSize(), "weights")) {
      long offset = 0;
      for (ByteBuffer window : file.windows()) {
        weights.upload(window, offset);
        offset += window.capacity();
      }

      CRC32 checksum = new CRC32();
      for (offset = 0; offset < weights.getSize(); offset += 1 << 20) {
        checksum.update(weights.download(offset, Math.min(1 << 20, weights.getSize() - offset)));
      }
      System.out.printf("Copied %s, with the CRC-32 %08x%n", weights, checksum.getValue());
      System.out.println(device.memoryStats());
    }
  }
}
