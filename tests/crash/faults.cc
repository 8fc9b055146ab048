// A preloaded library that disturbs one file call of the program under test: the FAULT_AT-th among
// those that FAULT_CALLS names. FAULT_ACTION is "fail", "kill" or "stop".
#include <dlfcn.h>
#include <sys/types.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>

namespace {

std::atomic<int> calls = 0;

template <typename Result, typename... Arguments>
Result Call(const char* name, int error, Arguments... arguments) {
  if (std::strstr(std::getenv("FAULT_CALLS"), name) != nullptr &&
      ++calls == std::strtol(std::getenv("FAULT_AT"), nullptr, 10)) {
    const char* action = std::getenv("FAULT_ACTION");
    if (std::strcmp(action, "fail") == 0) {
      errno = error;
      return -1;
    }
    std::raise(std::strcmp(action, "kill") == 0 ? SIGKILL : SIGSTOP);
  }
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

}  // namespace

extern "C" {

ssize_t pread(int file, void* out, size_t size, off_t offset) {
  return Call<ssize_t>("pread", EIO, file, out, size, offset);
}
ssize_t pwrite(int file, const void* data, size_t size, off_t offset) {
  return Call<ssize_t>("pwrite", ENOSPC, file, data, size, offset);
}
int fsync(int file) { return Call<int>("fsync", EIO, file); }
int rename(const char* from, const char* to) { return Call<int>("rename", EIO, from, to); }
int unlink(const char* path) { return Call<int>("unlink", EIO, path); }
}
