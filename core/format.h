// Checkpoint formats, which are plugins named after a file extension (".npz") or "folder".
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/file.h"
#include "core/registry.h"
#include "core/stored_model.h"
#include "core/transaction.h"

namespace aggrex {

// The most that a format reads to learn what a file holds: a header, a pickle or an index.
inline constexpr int64_t kMaxHeaderBytes = 100'000'000;
inline constexpr size_t kMaxNesting = 64;

struct ReadOptions {
  // The key under which a training checkpoint keeps the model; by default it is looked for.
  std::string state_dict;
};

// Opens models by path. Thread-safe; the models may outlive it, but not the registry.
class ModelReader {
 public:
  explicit ModelReader(Registry& registry, ReadOptions options = {})
      : registry_(registry), options_(std::move(options)) {}

  // Reads only the headers. Errors name the cause, and are BadInput where the file is to blame;
  // callers add the path. To combine models that were saved differently, see core/reconcile.h.
  StatusOr<StoredModelPtr> Open(const std::string& path);

  const ReadOptions& options() const { return options_; }
  // Every file that was opened. Check that they are unchanged before trusting a result.
  InputFiles& files() { return files_; }

 private:
  Registry& registry_;
  ReadOptions options_;
  InputFiles files_;
};

// What to store of a model.
struct OutputPlan {
  struct Entry {
    std::string name;
    int tensor;  // In `type`. Tied weights are several entries with one tensor.
  };
  // Every tensor under its own name.
  static OutputPlan Of(ValueType type);

  ValueType type;
  std::vector<Entry> entries;  // In the order in which a format that has one stores them.
  Metadata metadata;
  // The folder whose shard layout and configuration a folder output takes; may be null.
  StoredModelPtr layout;
  // The layout is the server's own model, so the code that ships with it is copied too.
  bool layout_is_base = false;
};

// Writes a model into files of a transaction: Create, Write every tensor, Finish, and then
// Transaction::Commit. Errors name the path.
class ModelWriter final : public Sink {
 public:
  // The format follows the name. A folder is a name that ends in '/', has no extension, or is one.
  static StatusOr<std::unique_ptr<ModelWriter>> Create(Registry& registry, const std::string& path,
                                                       const OutputPlan& plan, Transaction& files);
  // BadUsage if Create would find no format for `path`.
  static Status CheckName(Registry& registry, const std::string& path);

  Status Write(std::span<const Segment> segments, const std::byte* data) override;
  Status Finish();

  // The rest serves formats.

  Transaction& files() { return files_; }
  // Sends a tensor's bytes, row-major and little-endian, to `file` at `offset`.
  void Place(int tensor, ByteSink& file, int64_t offset);
  // Runs `step` when every tensor is written, and keeps what it holds alive until then.
  void OnFinish(std::function<Status()> step) { steps_.push_back(std::move(step)); }
  // Stores `plan`, whose type is this writer's, at `path` in the format of that name.
  Status Include(const std::string& path, const OutputPlan& plan);

 private:
  struct Slot {
    ByteSink* file;
    int64_t offset;
  };
  ModelWriter(Registry& registry, ValueType type, Transaction& files);

  Registry& registry_;
  ValueType type_;
  Transaction& files_;
  std::vector<std::vector<Slot>> slots_;  // By tensor.
  std::vector<std::function<Status()>> steps_;
};

// Methods may be called from several threads at once.
class Format {
 public:
  virtual ~Format() = default;
  // Opens files through reader.files(). Whatever is wrong with their content is BadInput.
  virtual StatusOr<StoredModel> Open(const std::string& path, ModelReader& reader) const = 0;
  // Adds files to writer.files(), and places each tensor of plan.entries in them.
  virtual Status Create(const std::string& path, const OutputPlan& plan,
                        ModelWriter& writer) const = 0;
};

}  // namespace aggrex
