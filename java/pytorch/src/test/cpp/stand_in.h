// What the stand-ins share. Names and layouts are libtorch's, so that g++ gives them its ABI.
#pragma once

#include <cstdint>
#include <exception>
#include <string>

struct CUstream_st;

// Of the stand-in driver.
extern "C" void join_capture(CUstream_st *stream, uint64_t id);
extern "C" void leave_capture(uint64_t id);
extern "C" void destroy_graph();
extern "C" int id_queries(CUstream_st *stream);

namespace c10 {

struct SourceLocation {
  const char *function;
  const char *file;
  uint32_t line;
};

class Error : public std::exception {
 public:
  Error(SourceLocation place, std::string message);
  ~Error() override;
  const char *what() const noexcept override { return message_.c_str(); }
  static int alive;

 private:
  std::string message_;
};

class OutOfMemoryError : public Error {
 public:
  ~OutOfMemoryError() override;
};

}  // namespace c10
