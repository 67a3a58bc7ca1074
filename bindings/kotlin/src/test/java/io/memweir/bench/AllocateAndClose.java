package io.memweir.bench;

import com.sun.jna.Memory;
import io.memweir.Buffer;
import io.memweir.Device;
import io.memweir.Memweir;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.TimeUnit;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.BenchmarkMode;
import org.openjdk.jmh.annotations.Fork;
import org.openjdk.jmh.annotations.Measurement;
import org.openjdk.jmh.annotations.Mode;
import org.openjdk.jmh.annotations.OutputTimeUnit;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.annotations.Warmup;
import org.openjdk.jmh.results.RunResult;
import org.openjdk.jmh.runner.Runner;
import org.openjdk.jmh.runner.RunnerException;
import org.openjdk.jmh.runner.options.OptionsBuilder;
import org.openjdk.jmh.runner.options.VerboseMode;

/** Allocating and closing a warm host buffer, beside JNA's Memory. Neither touches the bytes. */
@State(Scope.Benchmark)
@BenchmarkMode(Mode.AverageTime)
@OutputTimeUnit(TimeUnit.NANOSECONDS)
@Fork(value = 1, jvmArgsAppend = "--enable-native-access=ALL-UNNAMED")
@Warmup(iterations = 3, time = 1)
@Measurement(iterations = 10, time = 200, timeUnit = TimeUnit.MILLISECONDS)
public class AllocateAndClose {
  private static final int ROUNDS = 3;

  @Param({"256", "65536", "4194304", "67108864"})
  public long size;

  private final Device device = Memweir.device("host");

  @Benchmark
  public Buffer memweir() {
    try (Buffer buffer = device.allocate(size)) {
      return buffer;
    }
  }

  @Benchmark
  public Memory jnaMemory() {
    try (Memory memory = new Memory(size)) {
      return memory;
    }
  }

  /** Runs JMH in rounds, so that a change in the machine's load falls on both alike. */
  public static void main(String[] arguments) throws RunnerException {
    Map<Long, List<Double>> ours = new TreeMap<>();
    Map<Long, List<Double>> jnas = new TreeMap<>();
    var options = new OptionsBuilder().shouldFailOnError(true).verbosity(VerboseMode.SILENT).build();
    for (int round = 1; round <= ROUNDS; round++) {
      System.err.printf("Round %d of %d%n", round, ROUNDS);
      for (RunResult run : new Runner(options).run()) {
        var side = run.getParams().getBenchmark().endsWith("memweir") ? ours : jnas;
        long size = Long.parseLong(run.getParams().getParam("size"));
        List<Double> scores = side.computeIfAbsent(size, unused -> new ArrayList<>());
        for (var iteration : run.getAggregatedResult().getIterationResults()) {
          scores.add(iteration.getPrimaryResult().getScore());
        }
      }
    }
    System.out.println("ns per allocate + close: the median of JMH's iterations (least-most)");
    System.out.printf("%-8s %22s %22s %7s%n", "Size", "Memweir", "JNA Memory", "Ratio");
    ours.forEach(
        (size, scores) ->
            System.out.printf(
                "%-8s %22s %22s %7.2f%n",
                Memweir.formatSize(size),
                spread(scores),
                spread(jnas.get(size)),
                median(scores) / median(jnas.get(size))));
  }

  private static double median(List<Double> scores) {
    return scores.stream().sorted().toList().get(scores.size() / 2);
  }

  private static String spread(List<Double> scores) {
    var all = scores.stream().mapToDouble(Double::doubleValue).summaryStatistics();
    return String.format("%.0f (%.0f-%.0f)", median(scores), all.getMin(), all.getMax());
  }
}
