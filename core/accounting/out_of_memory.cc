#include "core/accounting/out_of_memory.h"

#include <array>
#include <utility>

namespace memweir {
namespace {

OomCause CauseOf(const OutOfMemory& state) {
  const Bytes obtainable = state.cached + state.headroom;
  if (state.only_until_retired) return OomCause::kInFlight;
  if (!state.account.empty() || state.over_budget) return OomCause::kBudget;
  if (obtainable >= state.rounded) return OomCause::kFragmentation;
  if (obtainable + state.in_flight >= state.rounded) return OomCause::kInFlight;
  if (state.budget_is_the_limit) return OomCause::kBudget;
  if (state.outside > state.device_total / 10 && obtainable + state.outside >= state.rounded) {
    return OomCause::kOtherProcess;
  }
  return OomCause::kExhaustion;
}

struct Verdict {
  std::string finding;
  std::string advice;
};

// Names what the figures are of.
std::string Scope(const OutOfMemory& state) {
  return state.driver_heap ? "Vulkan heap " + std::to_string(*state.driver_heap) : "the device";
}

Verdict AccountVerdict(const OutOfMemory& state) {
  const std::string account = "the account " + Quote(state.account);
  if (state.set_aside != 0) {
    return {"reservations hold " + FormatBytes(state.set_aside) + " of the room, most of it for " +
                account,
            "Allocate in " + account + ", close it, or free other buffers."};
  }
  return {account + " uses " + FormatBytes(state.account_used) + " of its limit of " +
              FormatBytes(state.account_limit),
          "Free buffers of " + account + ", or raise its limit."};
}

Verdict BudgetVerdict(const OutOfMemory& state) {
  const Bytes used = SaturatingSub(state.live - state.wrapped + state.in_flight, state.overflow);
  const Bytes needed = SaturatingAdd(used, state.rounded);
  const std::string budget = Scope(state) + "'s budget of " + FormatBytes(state.budget);
  if (needed <= state.budget) {
    return {budget + " has no room for another granule of " + FormatBytes(state.granularity),
            "Raise the budget to a multiple of " + FormatBytes(state.granularity) + "."};
  }
  const std::string lacking = FormatBytes(needed - state.budget);
  return {budget + " is " + lacking + " short", "Free " + lacking + ", or raise the budget."};
}

Verdict BlockLimitVerdict(const OutOfMemory& state) {
  return {"it needs a new block, and " + state.block_limit + " allows no more than the " +
              std::to_string(state.blocks) + " that there are",
          "Empty a block, or raise min_block_size so that each holds more" +
              std::string(state.block_limit == "max_block_count" ? "; or raise max_block_count."
                                                                 : ".")};
}

// The most that the pool could hold.
Bytes LimitOf(const OutOfMemory& state) { return state.reserved - state.wrapped + state.headroom; }

// Live buffers take all but a twentieth of the limit, so closing the holes would not help for long.
bool IsFull(const OutOfMemory& state) {
  return state.cause == OomCause::kFragmentation && state.block_limit.empty() &&
         state.cached + state.headroom + state.in_flight <= LimitOf(state) / 20;
}

Verdict FullVerdict(const OutOfMemory& state) {
  return {"the last " + FormatBytes(state.cached + state.headroom) + " is not in one piece",
          std::string("Hold less, and look for a leak among the largest holders; or ") +
              (state.budget_is_the_limit ? "raise the budget." : "use a larger device.")};
}

Verdict VerdictOf(const OutOfMemory& state) {
  if (!state.account.empty()) return AccountVerdict(state);
  if (!state.block_limit.empty()) return BlockLimitVerdict(state);
  if (IsFull(state)) return FullVerdict(state);
  const Bytes obtainable = state.cached + state.headroom;
  const std::string lacking = FormatBytes(SaturatingSub(state.rounded, obtainable));
  switch (state.cause) {
    case OomCause::kFragmentation:
      return {FormatBytes(obtainable) + " is cached or still allowed, but not in pieces that " +
                  "can be joined",
              "Free buffers that share pages or blocks with the cache, allocate long-lived " +
                  std::string("buffers first, or allow more memory.")};
    case OomCause::kInFlight:
      if (state.lent > state.in_flight / 2) {
        return {FormatBytes(state.lent) +
                    " has been freed, but other processes still hold it, or have yet to open it",
                "Have the receivers free their buffers, or send fewer ahead."};
      }
      return {FormatBytes(state.in_flight) + " has been freed, but the work that uses it did not " +
                  "finish in time",
              state.held_by_graphs
                  ? "Destroy CUDA graphs that are no longer needed, or let the streams catch up."
                  : "Let the streams catch up before allocating, or raise park_timeout_ms."};
    case OomCause::kBudget:
      return BudgetVerdict(state);
    case OomCause::kOtherProcess:
      return {FormatBytes(state.outside) + " of " + Scope(state) + " is used outside this pool",
              "Have other processes or allocators give back " + lacking + ", or free that much."};
    case OomCause::kExhaustion:
      break;
  }
  return {Scope(state) + " is " + lacking + " short",
          state.rounded > state.device_total
              ? std::string("Ask for less: the request is larger than the whole ") +
                    (state.driver_heap ? "heap." : "device.")
              : "Free " + lacking + ", ask for less, or use a larger device."};
}

std::string Describe(const HolderTotal& holder) {
  std::string name = holder.tag.empty() ? "untagged" : "tag " + Quote(holder.tag);
  if (!holder.account.empty()) name += " in account " + Quote(holder.account);
  return name + ", " + FormatBytes(holder.requested) + " in " + std::to_string(holder.buffers) +
         (holder.buffers == 1 ? " buffer" : " buffers") +
         (holder.overflow != 0 ? " (" + FormatBytes(holder.overflow) + " in overflow)" : "");
}

std::string DescribeOverflow(const OutOfMemory& state) {
  std::string text;
  if (state.overflow_limit != 0 && !state.driver_heap) {
    text = "\n  Overflow: " + FormatBytes(state.overflow) + " of the host's memory is in use" +
           (state.overflow_limit != kNoLimit ? ", of " + FormatBytes(state.overflow_limit) : "") +
           ".";
  }
  if (state.overflow_needed <= state.overflow_limit) return text;
  return text + "\n  With overflow=" + std::to_string(AlignUp(state.overflow_needed, kMiB) / kMiB) +
         "MiB (or MEMWEIR_OVERFLOW), the host's slower memory would have served this request. " +
         "Later ones may need more.";
}

std::string DescribeFull(const OutOfMemory& state) {
  std::string text = std::string(state.budget_is_the_limit ? "The budget" : "The device") +
                     " is full: " + FormatBytes(state.live - state.wrapped) + " of the " +
                     FormatBytes(LimitOf(state)) + " that this pool can have is live. ";
  if (!state.holders.empty()) text += "Largest holder: " + Describe(state.holders.front()) + ". ";
  return text;
}

}  // namespace

const char* NameOf(OomCause cause) {
  constexpr std::array kNames = {"budget", "fragmentation", "in_flight", "other_process",
                                 "exhaustion"};
  return kNames.at(static_cast<size_t>(cause) - 1);
}

Error Explain(OutOfMemory state) {
  state.cause = CauseOf(state);
  const Verdict verdict = VerdictOf(state);
  state.advice = verdict.advice;

  std::string text = "out of memory on " + state.device +
                     (state.driver_heap ? ", in " + Scope(state) : "") + ": " +
                     FormatBytes(state.requested) + " requested. " +
                     (IsFull(state) ? DescribeFull(state) : "") + "Cause: " + NameOf(state.cause) +
                     " (" + verdict.finding + ").";
  if (!state.driver_refusal.empty())
    text += "\n  The driver refused: " + state.driver_refusal + ".";
  text += "\n  Pool: " + FormatBytes(state.reserved) + " reserved = " + FormatBytes(state.live) +
          " live + " + FormatBytes(state.in_flight) + " in flight + " + FormatBytes(state.cached) +
          " cached (largest piece " + FormatBytes(state.largest_free) + ").";
  text += (state.driver_heap ? "\n  Heap: " : "\n  Device: ") + FormatBytes(state.device_total) +
          " = " + FormatBytes(state.reserved - state.wrapped - state.overflow) +
          " in this pool + " + FormatBytes(state.outside) + " outside it + " +
          FormatBytes(state.device_free) + " free.";
  if (state.budget != kNoLimit) text += " Budget: " + FormatBytes(state.budget) + ".";
  text += " Headroom: " + FormatBytes(state.headroom) + ".";
  text += DescribeOverflow(state);
  for (const HolderTotal& holder : state.holders) text += "\n  Holder: " + Describe(holder) + ".";
  text += "\n  " + state.advice;
  return {Code::kResourceExhausted, text, std::make_shared<const OutOfMemory>(std::move(state))};
}

}  // namespace memweir
