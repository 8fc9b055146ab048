#include "plugins/threads/thread_pool.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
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

namespace {

// Waking a thread takes as long as a small pass, so each wait begins with a short look-out.
template <typename Ready>
void Await(std::condition_variable& signal, std::unique_lock<std::mutex>& lock, Ready ready) {
  using Clock = std::chrono::steady_clock;
  lock.unlock();
  const auto until = Clock::now() + std::chrono::microseconds(50);
  while (!ready() && Clock::now() < until) std::this_thread::yield();
  while (!lock.try_lock()) std::this_thread::yield();
  signal.wait(lock, ready);
}

}  // namespace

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
    for (uint64_t seen = 0;;) {
      Await(posted, lock, [&] { return stopping || (work && jobs != seen); });
      if (stopping) return;
      const absl::FunctionRef<void()> job = *work.load();
      seen = jobs;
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
  // Changed under the mutex.
  std::atomic<const absl::FunctionRef<void()>*> work = nullptr;
  std::atomic<uint64_t> jobs = 0;
  std::atomic<int> working = 0;
  std::atomic<bool> stopping = false;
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
  Await(crew_->finished, lock, [&] { return crew_->working == 0; });
  lock.unlock();
  user_ = 0;
}

}  // namespace aggrex
