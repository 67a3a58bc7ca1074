#include "library.h"

#include <dlfcn.h>

#include <filesystem>

namespace memweir::python {
namespace {

const MW_Api* loaded_api = nullptr;
std::string loaded_path;

void DestroyError(MW_Error* error) noexcept {
  auto args = MEMWEIR_ARGS(MW_Error_Destroy, .error = error);
  Api().MW_Error_Destroy(&args);
}

void* OpenLibrary(const std::string& bundled_path) {
  const std::string soname = "libmemweir.so." + std::to_string(MW_API_MAJOR);
  void* library = dlopen(soname.c_str(), RTLD_NOW | RTLD_NOLOAD);
  if (library == nullptr) {
    library = dlopen(bundled_path.c_str(), RTLD_NOW);
  }
  if (library == nullptr) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): on Linux each thread has its own message.
    throw std::runtime_error(std::string("cannot load the Memweir library: ") + dlerror());
  }
  return library;
}

std::string VersionText(int major, int minor) {
  return std::to_string(major) + "." + std::to_string(minor);
}

}  // namespace

void LoadLibrary(const std::string& bundled_path) {
  void* get_api = dlsym(OpenLibrary(bundled_path), "MW_GetApi");
  Dl_info info{};
  if (get_api == nullptr || dladdr(get_api, &info) == 0) {
    throw std::runtime_error("the Memweir library in this process has no MW_GetApi");
  }
  const std::string path = std::filesystem::absolute(info.dli_fname).lexically_normal();
  const MW_Api* api = reinterpret_cast<decltype(&MW_GetApi)>(get_api)();
  const MW_Api_Version& version = api->version;
  if (version.major_version != MW_API_MAJOR || version.minor_version < MW_API_MINOR ||
      api->struct_size < MW_Api_STRUCT_SIZE) {
    throw std::runtime_error(path + " has interface version " +
                             VersionText(version.major_version, version.minor_version) +
                             ", but this package needs all of version " +
                             VersionText(MW_API_MAJOR, MW_API_MINOR) +
                             ". Update the older of the two, or import memweir first");
  }
  loaded_api = api;
  loaded_path = path;
}

const MW_Api& Api() { return *loaded_api; }

const std::string& LibraryPath() { return loaded_path; }

bool Succeeded(MW_Error* error) noexcept {
  if (error != nullptr) {
    DestroyError(error);
  }
  return error == nullptr;
}

LibraryError::LibraryError(MW_Error* owned) : error_(owned, DestroyError) {}

MW_Error_Code LibraryError::Code() const {
  return MEMWEIR_CALL(MW_Error_GetCode, .error = Get()).code;
}

const char* LibraryError::what() const noexcept {
  auto args = MEMWEIR_ARGS(MW_Error_Message, .error = Get());
  return Succeeded(Api().MW_Error_Message(&args)) ? args.message : "unreadable error";
}

}  // namespace memweir::python
