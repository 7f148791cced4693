// Stands in for libtorch_cpu.so and libc10.so. STAND_IN_VERSION is the version that it claims.
#include <cstdlib>
#include <map>

#include "stand_in.h"

namespace c10 {

int Error::alive;
Error::Error(SourceLocation place, std::string message) : message_(std::move(message) + " at " + place.file) {
  alive++;
}
Error::~Error() { alive--; }
OutOfMemoryError::~OutOfMemoryError() = default;

}  // namespace c10

namespace caffe2 {

const std::map<std::string, std::string> &GetBuildOptions() {
  const char *version = std::getenv("STAND_IN_VERSION");
  static const std::map<std::string, std::string> options{
      {"BUILD_TYPE", "Release"}, {"TORCH_VERSION", version ? version : "2.7.1"}, {"USE_CUDA", "ON"}};
  return options;
}

}  // namespace caffe2
