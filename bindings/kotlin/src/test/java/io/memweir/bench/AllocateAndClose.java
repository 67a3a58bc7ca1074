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
import java.util.function.Function;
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
import org.openjdk.jmh.results.IterationResult;
import org.openjdk.jmh.results.Result;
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

  @Param({"256", "1048576", "67108864"})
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
    Map<Long, List<IterationResult>> ours = new TreeMap<>();
    Map<Long, List<IterationResult>> jnas = new TreeMap<>();
    var options =
        new OptionsBuilder()
            .addProfiler(CpuTime.class)
            .shouldFailOnError(true)
            .verbosity(VerboseMode.SILENT)
            .build();
    for (int round = 1; round <= ROUNDS; round++) {
      System.err.printf("Round %d of %d%n", round, ROUNDS);
      for (RunResult run : new Runner(options).run()) {
        var side = run.getParams().getBenchmark().endsWith("memweir") ? ours : jnas;
        long size = Long.parseLong(run.getParams().getParam("size"));
        side.computeIfAbsent(size, unused -> new ArrayList<>())
            .addAll(run.getAggregatedResult().getIterationResults());
      }
    }
    print("By the clock", ours, jnas, IterationResult::getPrimaryResult);
    print("In CPU time", ours, jnas, each -> each.getSecondaryResults().get(CpuTime.LABEL));
  }

  private static void print(
      String title,
      Map<Long, List<IterationResult>> ours,
      Map<Long, List<IterationResult>> jnas,
      Function<IterationResult, Result<?>> figure) {
    System.out.printf("%n%s: ns per allocate + close, as median (least-most)%n", title);
    System.out.printf("%-8s %22s %22s %7s%n", "Size", "Memweir", "JNA Memory", "Ratio");
    for (long size : ours.keySet()) {
      double[] our = sorted(ours.get(size), figure);
      double[] jna = sorted(jnas.get(size), figure);
      System.out.printf(
          "%-8s %22s %22s %7.2f%n",
          Memweir.formatSize(size), spread(our), spread(jna), median(our) / median(jna));
    }
  }

  private static double[] sorted(
      List<IterationResult> iterations, Function<IterationResult, Result<?>> figure) {
    return iterations.stream().map(figure).mapToDouble(Result::getScore).sorted().toArray();
  }

  private static double median(double[] sorted) {
    return sorted[sorted.length / 2];
  }

  private static String spread(double[] sorted) {
    return String.format("%.0f (%.0f-%.0f)", median(sorted), sorted[0], sorted[sorted.length - 1]);
  }
}
