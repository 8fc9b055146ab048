// Memory that is handed out by moving a pointer and taken back all at once.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "kernels/dtype.h"

namespace aggrex {

// Uninitialised, 64-byte aligned bytes. Large buffers ask for huge pages.
std::shared_ptr<std::byte[]> AllocateBytes(size_t size);

// Not thread-safe: each worker has its own, called its scratch.
class Arena {
 public:
  // Uninitialised and 64-byte aligned, with at least 64 spare bytes behind it.
  template <typename T>
  std::span<T> Allocate(size_t size) {
    return {reinterpret_cast<T*>(Take(size * sizeof(T))), size};
  }

  // Takes back, when it ends, what was allocated since it began.
  class Scope {
   public:
    explicit Scope(Arena& arena) : arena_(arena), chunk_(arena.chunk_), used_(arena.used_) {}
    Scope(const Scope&) = delete;
    ~Scope() {
      arena_.chunk_ = chunk_;
      arena_.used_ = used_;
    }

   private:
    Arena& arena_;
    size_t chunk_;
    size_t used_;
  };

  // The block of the base that this worker read last, which all clients share.
  struct Memo {
    const void* key = nullptr;
    View view;
    std::unique_ptr<Arena> memory;
  } memo;

 private:
  struct Chunk {
    std::shared_ptr<std::byte[]> data;
    size_t size;
  };
  std::byte* Take(size_t bytes);

  std::vector<Chunk> chunks_;
  size_t chunk_ = 0;
  size_t used_ = 0;
};

}  // namespace aggrex
