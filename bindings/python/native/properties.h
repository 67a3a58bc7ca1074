// The C form of a memweir.Properties.
#pragma once

#include <optional>

#include "convert.h"

namespace memweir::python {

// Gives nothing for None.
std::optional<MW_Properties> ToProperties(py::handle properties);

void BindProperties(py::module_& module);

}  // namespace memweir::python
