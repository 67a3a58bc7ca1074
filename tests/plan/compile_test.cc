#include <array>

#include "tests/plan/programs.h"
#include "tests/support/checks.h"

namespace memweir::test {
namespace {

using Figures = std::array<int64_t, 4>;

Figures FiguresOf(const Buffers& buffers) {
  const auto stats = Executable(buffers).Stats();
  return {stats.argument_size_in_bytes, stats.output_size_in_bytes, stats.alias_size_in_bytes,
          stats.temp_size_in_bytes};
}

void CheckRefused(const Buffers& buffers, const std::string& cause,
                  std::source_location caller = std::source_location::current()) {
  CheckError(Executable::Try(buffers), MW_Error_Code_INVALID_ARGUMENT, cause, caller);
}

TEST_CASE("The statistics are XLA's for its five small programs") {
  const auto x = Argument(4000, 1);
  CHECK(FiguresOf({x, x, Output(4000)}) == Figures{8000, 4000, 0, 0});
  CHECK(FiguresOf({x, x, OutputOver(0, 4000, 0)}) == Figures{8000, 4000, 4000, 0});
  CHECK(FiguresOf({x, Output(2000)}) == Figures{4000, 2000, 0, 0});

  Buffers products{Argument(40000, 1), Argument(40000, 3), Temporary(40000, 0, 2),
                   Temporary(40000, 1, 3), Output(40000, 2)};
  CHECK(FiguresOf(products) == Figures{80000, 40000, 0, 40000});
  products.back() = OutputOver(0, 40000, 2);
  CHECK(FiguresOf(products) == Figures{80000, 40000, 40000, 80000});
}

TEST_CASE("A temporary may use a donated argument between its last read and the output") {
  const Executable executable({Argument(100, 1), Temporary(100, 1, 2), OutputOver(0, 100, 2)});
  CHECK(executable.info.num_allocations == 1);
  CHECK(executable.AllocationOf(1).donated);
  CHECK(executable.Stats().temp_size_in_bytes == 0);
  CHECK(executable.Stats().peak_memory_in_bytes == 100);
}

TEST_CASE("Host buffers count in the host fields instead, and constants as code") {
  const auto constant = MW_BUFFER(.kind = MW_BufferKind_CONSTANT, .size = 7);
  const Executable executable(
      {OnHost(Argument(10)), OnHost(OutputOver(0, 10, 0)), OnHost(Output(20)),
       OnHost(Temporary(300, 0, 1)), OnHost(constant), constant, Temporary(1000, 0, 2),
       Temporary(2000, 1, 3), Output(40, 2), Argument(5, 1)},
      {.code_size = 100, .host_code_size = 200});
  const auto stats = executable.Stats();
  CHECK(stats.generated_code_size_in_bytes == 107);
  CHECK(stats.argument_size_in_bytes == 5);
  CHECK(stats.output_size_in_bytes == 40);
  CHECK(stats.alias_size_in_bytes == 0);
  CHECK(stats.temp_size_in_bytes == 3000);
  CHECK(stats.host_generated_code_size_in_bytes == 207);
  CHECK(stats.host_argument_size_in_bytes == 10);
  CHECK(stats.host_output_size_in_bytes == 30);
  CHECK(stats.host_alias_size_in_bytes == 10);
  CHECK(stats.host_temp_size_in_bytes == 300);
  CHECK(stats.peak_memory_in_bytes == 3012);
  CHECK(executable.AllocationOf(3).space == MW_MemorySpace_HOST);
}

TEST_CASE("The statistics have PJRT's layout, and serve a struct without the peak") {
  using Args = MW_Executable_GetCompiledMemoryStats_Args;
  STATIC_REQUIRE(offsetof(Args, generated_code_size_in_bytes) == 24);
  STATIC_REQUIRE(offsetof(Args, host_generated_code_size_in_bytes) == 64);
  STATIC_REQUIRE(offsetof(Args, peak_memory_in_bytes) == 104);
  const Executable executable({Temporary(8, 0, 1)});
  const Args args =
      Call(MW_GetApi()->MW_Executable_GetCompiledMemoryStats,
           Args{.struct_size = 104, .executable = executable, .peak_memory_in_bytes = -1});
  CHECK(args.temp_size_in_bytes == 8);
  CHECK(args.peak_memory_in_bytes == -1);
}

TEST_CASE("Padding to a common alignment counts in the bound, but for the topmost buffer") {
  Buffers buffers;
  for (uint64_t size = 1; size <= 40; ++size) {
    buffers.push_back(MW_BUFFER(.size = size, .alignment = 192, .upper = 1));
  }
  const Executable executable(buffers);
  CHECK(executable.info.arena_bytes == 39 * 192 + 1);
  CHECK(executable.info.optimal);
  CHECK(executable.AllocationOf(0).alignment == 64);
}

TEST_CASE("Programs with no buffers, empty ones or the widest lifetimes compile") {
  CHECK(Executable({}).info.num_allocations == 0);
  CHECK(Executable({Temporary(0, 0, 1), Argument(0)}).info.num_allocations == 2);
  CHECK(Executable({Temporary(3, INT64_MIN, INT64_MAX), Temporary(4, -1, 0), Output(4, 0)})
            .info.arena_bytes == 7);
}

TEST_CASE("A bad buffer is refused by its name") {
  const auto bad = [](MW_ProgramBuffer buffer) {
    buffer.name = "bad\n";
    return buffer;
  };
  CheckRefused({bad(Temporary(1, 3, 3))}, "'bad\\x0a' has an empty lifetime");
  CheckRefused({Argument(1), Temporary(1, 3, 2)}, "buffer 1 has a reversed lifetime, [3, 2)");
  CheckRefused({Temporary(static_cast<uint64_t>(-5), 0, 1)}, "negative or overflows: -5");
  CheckRefused({bad(Argument(1)), Argument(1), bad(Output(1))},
               "buffers 0 and 2 have the same name");
  const uint64_t huge = uint64_t{1} << 61U;
  CheckRefused({Argument(huge), Output(huge), Temporary(1, 0, 1)}, "buffer 2 makes the sum");
  CheckRefused({MW_BUFFER(.alignment = UINT64_MAX, .upper = 1)}, "overflow");
  CheckRefused({MW_BUFFER(.upper = 1, .offset = UINT64_MAX, .offset_is_set = true)}, "overflow");
  CheckRefused({MW_ProgramBuffer{}}, "struct_size");

  const auto pinned =
      MW_BUFFER(.size = 4, .alignment = 2, .upper = 1, .offset = 2, .offset_is_set = true);
  CheckRefused({pinned, bad(pinned)}, "the pinned buffer 0 and buffer 'bad\\x0a' overlap");
  CHECK(Executable::Try({pinned, OnHost(pinned)}).ok());
  CheckRefused({MW_BUFFER(.alignment = 2, .upper = 1, .offset = 1, .offset_is_set = true)},
               "no multiple");
  CheckRefused({MW_BUFFER(.kind = MW_BufferKind_OUTPUT, .offset_is_set = true)}, "not a temporary");
}

TEST_CASE("A bad donation is refused") {
  CheckRefused({Argument(4), OutputOver(0, 5, 0)}, "equal sizes, not 5 and 4");
  CheckRefused({Argument(4), OutputOver(2, 4, 0)}, "no such buffer");
  CheckRefused({OutputOver(0, 4, 0)}, "not an argument");
  CheckRefused({OnHost(Argument(4)), OutputOver(0, 4, 0)}, "different memory spaces");
  CheckRefused({Argument(4), OutputOver(0, 4, 0), OutputOver(0, 4, 0)}, "already donated");
  CheckRefused({Argument(4), MW_BUFFER(.size = 4, .upper = 1, .donor_is_set = true)},
               "not an output");
}

TEST_CASE("A bad gap is refused") {
  const auto check = [](std::vector<MW_Gap> gaps, const char* cause) {
    CheckRefused({MW_BUFFER(.size = 8, .upper = 9, .gaps = gaps.data(), .num_gaps = gaps.size())},
                 cause);
  };
  check({{2, 2}}, "empty gap");
  check({{8, 10}}, "outside its lifetime");
  check({{4, 6}, {1, 5}}, "overlaps another");
  check({{1, 2, 4, 5}}, "beyond its end");
  CheckRefused({MW_BUFFER(.upper = 1, .num_gaps = 1)}, "buffer 0: the field 'gaps' is null");
}

TEST_CASE("Too many buffers are refused before any is read") {
  CheckError(MW_TRY(Executable_Compile, .num_buffers = MW_MAX_PROGRAM_BUFFERS + 1,
                    .buffer_stride = sizeof(MW_ProgramBuffer)),
             MW_Error_Code_OUT_OF_RANGE, "8388608 buffers at most");
}

TEST_CASE("A search without limits ends when its poll says so, or its time is up") {
  const Buffers buffers = Jigsaw(3, 3000, 1U << 30U);
  struct Script {
    int calls_left;
    MW_CompileAction last;
  };
  const auto compile = [](Script& script) {
    return MW_Executable_Compile_Args{.work_limit = MW_NO_LIMIT,
                                      .poll =
                                          [](void* context) {
                                            auto& left = *static_cast<Script*>(context);
                                            return --left.calls_left > 0 ? MW_CompileAction_CONTINUE
                                                                         : left.last;
                                          },
                                      .user_context = &script};
  };
  Script cancel{8, MW_CompileAction_CANCEL};
  CheckError(Executable::Try(buffers, compile(cancel)), MW_Error_Code_CANCELLED, "cancelled");
  CHECK(cancel.calls_left == 0);
  Script finish{3, MW_CompileAction_FINISH};
  CHECK_FALSE(Executable(buffers, compile(finish)).info.optimal);
  CHECK_FALSE(Executable(buffers, {.time_limit_ns = 1'000'000}).info.optimal);
}

TEST_CASE("An executable's handle is good for nothing else, and for nothing once it is destroyed") {
  const Executable executable({Temporary(8, 0, 1)});
  const Device device = Device::Private("sim");
  const auto invalid = MW_Error_Code_INVALID_ARGUMENT;
  MW_Executable* const handle = executable;
  CheckError(MW_TRY(Buffer_Info, .buffer = reinterpret_cast<MW_Buffer*>(handle)), invalid, "stale");
  MW_Device* const other = device;
  CheckError(MW_TRY(Executable_Info, .executable = reinterpret_cast<MW_Executable*>(other)),
             invalid, "stale");
  uint64_t offset = 0;
  CheckError(MW_TRY(Executable_Info, .executable = handle, .buffer_offsets = &offset),
             MW_Error_Code_OUT_OF_RANGE, "buffer_capacity");
  CheckError(MW_TRY(Executable_Allocation, .executable = handle, .index = 1),
             MW_Error_Code_OUT_OF_RANGE, "no allocation 1");
  MW_CALL(Executable_Destroy, .executable = handle);
  const Executable next({});
  CheckError(MW_TRY(Executable_Destroy, .executable = handle), invalid, "stale");
}

}  // namespace
}  // namespace memweir::test
