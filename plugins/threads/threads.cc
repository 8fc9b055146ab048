#include "plugins/threads/threads.h"

#include <algorithm>
#include <atomic>
#include <mutex>

namespace aggrex {

Status CheckThreadCount(const char* field, int count) {
  constexpr int kMaxThreads = 1024;
  if (count >= 1 && count <= kMaxThreads) return OkStatus();
  return BadUsage(field, " must be from 1 to ", kMaxThreads);
}

Status Threads::ForEach(size_t count, Task task) {
  if (count == 1) return RunTask(task, 0);
  std::atomic<size_t> next = 0;
  std::mutex mutex;
  size_t failed_at = count;
  Status failure;
  pool_.Run([&] {
    for (size_t seen = next; seen < count; seen = next) {
      // What a task prefetches past its block serves the next, so a thread takes several in a row.
      // Toward the end it takes fewer, so that all finish together.
      const size_t run = std::clamp<size_t>((count - seen) / (4 * pool_.threads()), 1, 32);
      const size_t first = next.fetch_add(run);
      for (size_t index = first; index < std::min(count, first + run); ++index) {
        Status status = RunTask(task, index);
        if (status.ok()) continue;
        next = count;
        const std::lock_guard lock(mutex);
        if (index < failed_at) std::tie(failed_at, failure) = std::pair(index, std::move(status));
        return;
      }
    }
  });
  return failure;
}

}  // namespace aggrex
