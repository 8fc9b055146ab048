// The executor that others build on: threads take short runs of tasks in order.
#pragma once

#include "core/executor.h"
#include "plugins/threads/thread_pool.h"

namespace aggrex {

// BadUsage, naming the config's `field`, for a count that Threads does not take.
Status CheckThreadCount(const char* field, int count);

// Since a task is a block, the threads split coordinates, not clients.
class Threads : public Executor {
 public:
  explicit Threads(int count) : pool_(count - 1) {}
  Status ForEach(size_t count, Task task) override;

 private:
  ThreadPool pool_;
};

}  // namespace aggrex
