#include "tools/progress.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <string>

namespace aggrex::cli {
namespace {

constexpr size_t kBarWidth = 30;
constexpr auto kRedraw = std::chrono::milliseconds(100);

std::atomic<bool> interrupted = false;

}  // namespace

Progress::Progress() : terminal_(isatty(STDERR_FILENO) != 0) {
  struct sigaction action{};
  action.sa_handler = [](int) { interrupted = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  std::signal(SIGXFSZ, SIG_IGN);  // Past `ulimit -f`, a write then fails as on a full disk.
}

Progress::~Progress() {
  if (terminal_) std::fputs("\r\x1B[K", stderr);
}

std::function<Status(size_t, size_t)> Progress::Callback() {
  return [this](size_t done, size_t total) {
    if (interrupted) return Failure("interrupted; no file was changed");
    if (terminal_ && total > 0) Draw(std::min(done, total), total);
    return OkStatus();
  };
}

void Progress::Draw(size_t done, size_t total) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  const auto now = std::chrono::steady_clock::now();
  if (!lock || now < next_draw_) return;
  next_draw_ = now + kRedraw;
  std::string bar(kBarWidth * done / total, '#');
  bar.resize(kBarWidth, '.');
  std::fprintf(stderr, "\r[%s] %3zu%%", bar.c_str(), 100 * done / total);
}

}  // namespace aggrex::cli
