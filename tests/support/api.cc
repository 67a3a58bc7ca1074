#include "tests/support/api.h"

namespace memweir::test {

MW_Error_Code Error::code() const {
  return ok() ? MW_Error_Code_OK : MW_CALL(Error_GetCode, .error = get()).code;
}

std::string Error::message() const {
  if (ok()) return {};
  auto text = MW_ARGS(Error_Message, .error = get());
  if (!Error(MW_GetApi()->MW_Error_Message(&text)).ok()) return "an error with no message";
  return {text.message, text.message_size};
}

MW_Error_OutOfMemory_Args Error::figures() const {
  if (ok()) throw std::logic_error("a call that should have failed has succeeded");
  return MW_CALL(Error_OutOfMemory, .error = get());
}

void Error::Destroy::operator()(MW_Error* error) const {
  auto args = MW_ARGS(Error_Destroy, .error = error);
  MW_GetApi()->MW_Error_Destroy(&args);
}

}  // namespace memweir::test
