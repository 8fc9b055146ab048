// Model folders as transformers and PEFT save them: weights in one file or in shards with an index,
// beside configuration. The weights' own formats read and write those files.
#include <algorithm>
#include <filesystem>
#include <set>

#include "core/format.h"
#include "core/format_support.h"
#include "core/plugin.h"
#include "core/text.h"
#include "plugins/formats/folder/file_names.h"
#include "plugins/formats/folder/index.h"

namespace aggrex::folder {
namespace {

namespace fs = std::filesystem;

using Names = std::vector<std::string>;

bool IsFile(const fs::path& path) {
  std::error_code error;
  return fs::is_regular_file(path, error);
}

template <typename T>
StatusOr<T> ParseFile(const fs::path& path, ModelReader& reader,
                      StatusOr<T> (*parse)(std::string_view)) {
  const auto read = [&]() -> StatusOr<T> {
    AGGREX_ASSIGN(const ByteSourcePtr file, reader.files().Open(path));
    AGGREX_ASSIGN(const std::string text, ReadHeader(*file, 0, file->size()));
    return parse(text);
  };
  StatusOr<T> parsed = read();
  AGGREX_TRY(At(parsed.status(), Quote(path.filename().string())));
  return parsed;
}

StatusOr<StoredModel> OpenShard(const fs::path& folder, const std::string& name,
                                ModelReader& reader) {
  if (!IsFile(folder / name)) return BadInput("the shard ", Quote(name), " is missing");
  const StatusOr<StoredModelPtr> opened = reader.Open(folder / name);
  AGGREX_TRY(At(opened.status(), Quote(name)));
  StoredModel shard = **opened;
  shard.shards.assign(shard.sources.size(), name);
  return shard;
}

StatusOr<StoredModel> OpenShards(const fs::path& folder, const WeightMap& index,
                                 ModelReader& reader) {
  std::set<std::string> names;
  for (const auto& [tensor, shard] : index) names.insert(shard);
  StoredModel model;
  std::vector<StoredTensor> tensors;
  for (const std::string& name : names) {
    AGGREX_ASSIGN(StoredModel shard, OpenShard(folder, name, reader));
    for (StoredTensor& tensor : shard.table->Tensors()) {
      const auto listed = index.find(tensor.type.name);
      if (listed == index.end()) {
        return BadInput(Quote(name), " holds tensor ", Quote(tensor.type.name),
                        ", which the index does not list");
      }
      tensor.extent.source += model.sources.size();
      if (listed->second == name) tensors.push_back(std::move(tensor));
    }
    model.sources.append_range(shard.sources);
    model.shards.resize(model.sources.size(), name);
    model.text.merge(shard.text);
  }
  AGGREX_ASSIGN(model.table, TensorTable::Create(tensors));
  for (const auto& [tensor, shard] : index) {
    if (model.type().Find(tensor)) continue;
    return BadInput(Quote(shard), " lacks tensor ", Quote(tensor), ", which the index puts there");
  }
  return model;
}

// A tensor goes where the layout has it. Where that stores one name of a tied tensor, so does this.
std::map<std::string, OutputPlan> PlanShards(const OutputPlan& plan) {
  std::map<std::string, OutputPlan> shards;
  const auto add = [&](const std::string& shard, const OutputPlan::Entry& entry) {
    shards[shard].entries.push_back(entry);
  };
  const StoredModel* layout = plan.layout.get();
  std::vector<bool> placed(plan.type.size());
  for (const OutputPlan::Entry& entry : plan.entries) {
    const std::optional<int> stored = layout ? layout->type().Find(entry.name) : std::nullopt;
    if (!stored) continue;
    add(layout->shards[layout->table->extents[*stored].source], entry);
    placed[entry.tensor] = true;
  }
  for (const OutputPlan::Entry& entry : plan.entries) {
    if (!placed[entry.tensor]) add(layout ? layout->shards.back() : "model.safetensors", entry);
  }
  for (auto& [name, shard] : shards) {
    shard.type = plan.type;
    shard.metadata = plan.metadata;
    shard.metadata.emplace("format", "pt");
  }
  return shards;
}

Status Copy(const fs::path& from, const fs::path& to, Transaction& files) {
  const StatusOr<ByteSourcePtr> in = OpenFile(from);
  AGGREX_TRY(At(in.status(), Quote(from.string())));
  AGGREX_ASSIGN(ByteSink * out, files.Add(to));
  std::vector<std::byte> piece;
  for (int64_t offset = 0; offset < (*in)->size(); offset += piece.size()) {
    piece.resize(std::min<int64_t>(1 << 20, (*in)->size() - offset));
    AGGREX_TRY(At((*in)->Read(offset, piece), Quote(from.string())));
    AGGREX_TRY(out->Write(offset, piece));
  }
  return OkStatus();
}

// A client's link could name any file on the server. One into a download cache lies beside the
// weights.
Status CheckLink(const StoredModel& client, const fs::path& file) {
  std::error_code error;
  const fs::path place = fs::canonical(file, error).parent_path();
  const fs::path folder = client.folder;
  if (place == fs::canonical(folder, error) ||
      place == fs::canonical(folder / client.shards[0], error).parent_path()) {
    return OkStatus();
  }
  return Failure(Quote(file.string()),
                 " is a link out of that client's folder, and is not copied; ",
                 "give --base a folder to take the configuration from");
}

// Adds the files that go with the shards, and their names to `written`.
Status AddCompanions(const fs::path& folder, const OutputPlan& plan, const WeightMap& index,
                     int64_t total_bytes, Transaction& files, std::set<std::string>& written) {
  const fs::path source = plan.layout->folder;
  AGGREX_ASSIGN(const Names names, ListFolder(source));
  std::error_code error;
  const bool in_place = fs::equivalent(source, folder, error);
  for (const std::string& name : names) {
    const bool wanted = IsConfiguration(name) || (plan.layout_is_base && IsAccessory(name));
    if (!wanted || !IsFile(source / name) || !written.insert(name).second || in_place) continue;
    if (!plan.layout_is_base) AGGREX_TRY(CheckLink(*plan.layout, source / name));
    AGGREX_TRY(Copy(source / name, folder / name, files));
  }
  AGGREX_ASSIGN(const std::string weights, FindWeights(names));
  if (!weights.ends_with(kIndexSuffix)) return OkStatus();
  written.insert(weights);
  AGGREX_ASSIGN(ByteSink * out, files.Add(folder / weights));
  return out->Write(0, AsBytes(IndexText(index, total_bytes)));
}

class Folder final : public Format {
 public:
  StatusOr<StoredModel> Open(const std::string& path, ModelReader& reader) const override {
    const fs::path folder = path;
    AGGREX_TRY(RecoverFile(path).status());  // Or it might hold shards of two rounds.
    AGGREX_ASSIGN(const Names names, ListFolder(path));
    AGGREX_ASSIGN(const std::string weights, FindWeights(names));
    StoredModel model;
    if (weights.ends_with(kIndexSuffix)) {
      AGGREX_ASSIGN(const WeightMap index, ParseFile(folder / weights, reader, ParseIndex));
      AGGREX_ASSIGN(model, OpenShards(folder, index, reader));
    } else {
      AGGREX_ASSIGN(model, OpenShard(folder, weights, reader));
    }
    if (std::ranges::binary_search(names, kAdapterConfig)) {
      AGGREX_ASSIGN(model.settings,
                    ParseFile(folder / kAdapterConfig, reader, ParseAdapterSettings));
    }
    model.folder = path;
    return model;
  }

  // Other files in the folder stay, except weights that would be loaded in place of the new ones.
  Status Create(const std::string& path, const OutputPlan& plan,
                ModelWriter& writer) const override {
    const fs::path folder = path;
    AGGREX_TRY(writer.files().AddFolder(path));
    const StatusOr<Names> present = ListFolder(path);
    AGGREX_TRY(At(present.status(), Quote(path)));

    std::set<std::string> written;
    WeightMap index;
    int64_t total_bytes = 0;
    for (const auto& [name, shard] : PlanShards(plan)) {
      AGGREX_TRY(writer.Include(folder / name, shard));
      written.insert(name);
      for (const OutputPlan::Entry& entry : shard.entries) {
        index[entry.name] = name;
        total_bytes += plan.type[entry.tensor].bytes();
      }
    }
    if (plan.layout) {
      AGGREX_TRY(AddCompanions(folder, plan, index, total_bytes, writer.files(), written));
    }
    for (const std::string& name : *present) {
      if (IsStandardWeights(name) && !written.contains(name)) {
        AGGREX_TRY(writer.files().Remove(folder / name));
      }
    }
    return OkStatus();
  }
};

}  // namespace
}  // namespace aggrex::folder

AGGREX_PLUGIN("folder", registrar) {
  registrar.AddFormat("folder", "Reads and writes Hugging Face and PEFT folders, sharded or not.",
                      std::make_shared<aggrex::folder::Folder>());
}
