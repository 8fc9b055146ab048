// What a long command shows while it works, and how Ctrl-C stops it.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <mutex>

#include "core/status.h"

namespace aggrex::cli {

// Draws a bar if standard error is a terminal, and clears it at the end. From construction on,
// SIGINT and SIGTERM fail the next update, so that the command cleans up; a second one kills.
class Progress {
 public:
  Progress();
  Progress(const Progress&) = delete;
  ~Progress();

  // For Job::progress or RoundOptions::progress. It must not outlive this.
  std::function<Status(size_t done, size_t total)> Callback();

 private:
  void Draw(size_t done, size_t total);

  const bool terminal_;
  std::mutex mutex_;
  std::chrono::steady_clock::time_point next_draw_;
};

}  // namespace aggrex::cli
