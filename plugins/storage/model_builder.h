// Makes a StoredModel of tensors that may be compressed, strided or big-endian.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/stored_model.h"
#include "plugins/storage/strided.h"
#include "plugins/storage/zip_reader.h"

namespace aggrex::storage {

// The most that one file may grow to when it is inflated and rearranged.
inline constexpr int64_t kMaxUnpackedBytes = int64_t{256} << 30;

// Plain tensors are read in place. The others are unpacked into a spool when one is first read.
class ModelBuilder {
 public:
  explicit ModelBuilder(ByteSourcePtr file) : file_(std::move(file)) {}

  // Adds the tensor that `view` finds in `member`. BadInput, naming it, if it does not lie within.
  Status Add(std::string name, const Member& member, Strided view);
  StatusOr<StoredModel> Build() &&;

 private:
  StatusOr<Extent> Place(const Member& member, Strided view);
  StatusOr<int64_t> Reserve(int64_t bytes);

  ByteSourcePtr file_;
  std::vector<StoredTensor> tensors_;
  // What goes into the spool, and at which offset. Tensors that share storage share an entry.
  std::map<int64_t, std::pair<Member, int64_t>> inflated_;
  std::map<std::pair<int, Strided>, int64_t> rearranged_;  // By source and view.
  int64_t spool_size_ = 0;
};

}  // namespace aggrex::storage
