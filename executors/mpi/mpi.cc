// The executor whose team is MPI_COMM_WORLD. It only carries bytes; the core splits the round.
#include <mpi.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "core/plugin.h"
#include "core/team.h"
#include "executors/mpi/mpi.pb.h"
#include "plugins/threads/threads.h"

namespace aggrex {
namespace {

// MPI counts in ints.
constexpr size_t kMaxSend = size_t{1} << 30;

struct World {
  MPI_Comm ranks = MPI_COMM_NULL;  // A copy, so that a host program's own messages stay apart.
  int rank = 0;
  int size = 1;
  int on_this_machine = 1;
};

// A program that has started MPI itself also ends it.
World Join() {
  int started = 0;
  MPI_Initialized(&started);
  if (started == 0) {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
    std::atexit([] { MPI_Finalize(); });
  }
  World world;
  MPI_Comm_dup(MPI_COMM_WORLD, &world.ranks);
  MPI_Comm_set_errhandler(world.ranks, MPI_ERRORS_ARE_FATAL);
  MPI_Comm_rank(world.ranks, &world.rank);
  MPI_Comm_size(world.ranks, &world.size);
  MPI_Comm machine = MPI_COMM_NULL;
  MPI_Comm_split_type(world.ranks, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
  MPI_Comm_size(machine, &world.on_this_machine);
  MPI_Comm_free(&machine);
  return world;
}

// MPI's own waits spin, which takes the core from a rank that shares it and still has work.
void Await(std::span<MPI_Request> requests, bool may_sleep) {
  constexpr int kEagerPolls = 100;
  for (MPI_Request& request : requests) {
    for (int done = 0, polls = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE), done == 0;) {
      if (may_sleep && polls == kEagerPolls) {
        std::this_thread::sleep_for(std::chrono::microseconds(200));
      } else {
        polls = std::min(polls + 1, kEagerPolls);
        std::this_thread::yield();
      }
    }
  }
}

class MpiTeam final : public Team {
 public:
  explicit MpiTeam(const World& world) : Team(world.rank, world.size), ranks_(world.ranks) {}

 private:
  std::vector<Parcel> Transfer(int mark, std::span<const std::string_view> parcels) override {
    std::vector<std::array<int64_t, 2>> sent(size()), announced(size());
    for (int r = 0; r < size(); ++r) sent[r] = {mark, static_cast<int64_t>(parcels[r].size())};
    std::vector<MPI_Request> requests(1);
    MPI_Ialltoall(sent.data(), 2, MPI_INT64_T, announced.data(), 2, MPI_INT64_T, ranks_,
                  requests.data());
    Await(requests, /*may_sleep=*/true);

    // Every rank is here now, and bytes move only while it polls.
    std::vector<Parcel> received(size());
    for (int r = 0; r < size(); ++r) {
      received[r] = {static_cast<int>(announced[r][0]), std::string(announced[r][1], 0)};
      std::string& bytes = received[r].bytes;
      for (size_t at = 0; at < bytes.size(); at += kMaxSend) {
        MPI_Irecv(&bytes[at], std::min(kMaxSend, bytes.size() - at), MPI_BYTE, r, 0, ranks_,
                  &requests.emplace_back());
      }
      for (size_t at = 0; at < parcels[r].size(); at += kMaxSend) {
        MPI_Isend(&parcels[r][at], std::min(kMaxSend, parcels[r].size() - at), MPI_BYTE, r, 0,
                  ranks_, &requests.emplace_back());
      }
    }
    Await(requests, /*may_sleep=*/false);
    return received;
  }

  MPI_Comm ranks_;
};

class Mpi final : public Threads {
 public:
  Mpi(const World& world, int threads) : Threads(threads), team_(world) {}
  Team* team() override { return &team_; }

 private:
  MpiTeam team_;
};

StatusOr<std::shared_ptr<Executor>> MakeMpi(const MpiConfig& config) {
  if (config.has_threads()) AGGREX_TRY(CheckThreadCount("threads", config.threads()));
  static const World world = Join();
  const int fair = static_cast<int>(std::thread::hardware_concurrency()) / world.on_this_machine;
  return std::make_shared<Mpi>(
      world, config.has_threads() ? config.threads() : std::clamp(fair, 1, UsableCores()));
}

}  // namespace
}  // namespace aggrex

AGGREX_PLUGIN("mpi", registrar) {
  registrar.AddExecutor("mpi", "Splits a round over the ranks that mpiexec starts.",
                        aggrex::MakeMpi);
}
