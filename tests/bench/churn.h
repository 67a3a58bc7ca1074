// The workload of the Vulkan benchmark: buffers are freed and replaced while their number stays.
#pragma once

#include <memweir/memweir.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "tests/bench/contender.h"

namespace memweir::bench {

struct Churn {
  struct Replacement {
    uint32_t slot;
    uint32_t size;
  };
  std::vector<uint32_t> first_sizes;  // One for each live buffer.
  std::vector<Replacement> pass;
};

// The churn must outlive the contender, and so must the Vulkan objects.
std::unique_ptr<Contender> MakeMemweirChurn(const Churn& churn, const MW_Vulkan& vulkan,
                                            std::optional<MW_Properties> properties);
std::unique_ptr<Contender> MakeVmaChurn(const Churn& churn, const MW_Vulkan& vulkan);

}  // namespace memweir::bench
