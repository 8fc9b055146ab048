#include "plugins/threads/thread_pool.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <fstream>
#include <mutex>
#include <thread>
#include <tuple>
#include <vector>

namespace aggrex {

int UsableCores() {
  cpu_set_t cpus;
  int64_t cores = sched_getaffinity(0, sizeof(cpus), &cpus) == 0
                      ? CPU_COUNT(&cpus)
                      : std::thread::hardware_concurrency();
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
    cores = std::min(cores, (quota + period - 1) / period);
  }
  return std::max<int64_t>(cores, 1);
}

struct ThreadPool::Crew {
  explicit Crew(int helpers) {
    for (int i = 0; i < helpers; ++i) threads.emplace_back([this] { Help(); });
  }
  ~Crew() {
    std::unique_lock lock(mutex);
    stopping = true;
    lock.unlock();
    posted.notify_all();
    for (std::thread& thread : threads) thread.join();
  }

  void Help() {
    std::unique_lock lock(mutex);
    for (uint64_t seen = 0;; seen = jobs) {
      posted.wait(lock, [&] { return stopping || (work && jobs != seen); });
      if (stopping) return;
      const absl::FunctionRef<void()> job = *work;
      ++working;
      lock.unlock();
      job();
      lock.lock();
      if (--working == 0) finished.notify_one();
    }
  }

  const pid_t process = getpid();
  std::mutex mutex;
  std::condition_variable posted;
  std::condition_variable finished;
  const absl::FunctionRef<void()>* work = nullptr;
  uint64_t jobs = 0;
  int working = 0;
  bool stopping = false;
  std::vector<std::thread> threads;
};

ThreadPool::ThreadPool(int helpers) : helpers_(helpers) {}

ThreadPool::~ThreadPool() {
  // A forked child has none of the threads, and cannot trust their locks.
  if (crew_ && crew_->process != getpid()) std::ignore = crew_.release();
}

void ThreadPool::Run(absl::FunctionRef<void()> work) {
  const pid_t process = getpid();
  if (helpers_ == 0 || user_.exchange(process) == process) {
    work();
    return;
  }
  if (!crew_ || crew_->process != process) {
    std::ignore = crew_.release();
    crew_ = std::make_unique<Crew>(helpers_);
  }
  std::unique_lock lock(crew_->mutex);
  crew_->work = &work;
  ++crew_->jobs;
  lock.unlock();
  crew_->posted.notify_all();
  work();
  lock.lock();
  crew_->work = nullptr;
  crew_->finished.wait(lock, [&] { return crew_->working == 0; });
  lock.unlock();
  user_ = 0;
}

}  // namespace aggrex
