// safetensors: a 64-bit length, a JSON header of that length, and the tensors end to end.
#include <algorithm>
#include <cstring>
#include <mutex>

#include "absl/strings/ascii.h"
#include "core/format.h"
#include "core/format_support.h"
#include "core/plugin.h"
#include "core/text.h"
#include "plugins/formats/safetensors/header.h"

namespace aggrex::safetensors {
namespace {

// Clients of one round differ at most in their metadata, which the library writes first. This
// parses that part alone, and remembers the rest from the last file.
class HeaderCache {
 public:
  StatusOr<Header> Parse(std::string_view json) {
    json = absl::StripTrailingAsciiWhitespace(json);
    Metadata metadata;
    const size_t end = json.starts_with(R"({"__metadata__":{)") ? json.find("},\"") : json.npos;
    if (end != json.npos) {
      // If this much is an object by itself, the brace was not within a string.
      StatusOr<Header> front = ParseHeader(absl::StrCat(json.substr(0, end), "}}"));
      if (!front.ok()) return ParseHeader(json);
      metadata = std::move(front->metadata);
      json.remove_prefix(end + 2);
    } else {
      json.remove_prefix(1);
    }

    std::shared_ptr<const Entry> entry = Last();
    if (entry == nullptr || entry->members != json) {
      AGGREX_ASSIGN(Header header, ParseHeader(absl::StrCat("{", json)));
      entry = std::make_shared<Entry>(Entry{std::string(json), std::move(header)});
      const std::lock_guard lock(mutex_);
      last_ = entry;
    }
    Header header = entry->header;
    header.metadata.merge(metadata);
    return header;
  }

 private:
  struct Entry {
    std::string members;
    Header header;
  };
  std::shared_ptr<const Entry> Last() {
    const std::lock_guard lock(mutex_);
    return last_;
  }

  std::mutex mutex_;
  std::shared_ptr<const Entry> last_;
};

class Safetensors final : public Format {
 public:
  StatusOr<StoredModel> Open(const std::string& path, ModelReader& reader) const override {
    AGGREX_ASSIGN(const ByteSourcePtr file, reader.files().Open(path));
    AGGREX_ASSIGN(const std::string start, ReadStart(*file));
    if (start.size() < 10 || start[8] != '{') return NotA("safetensors file", start);
    uint64_t length = 0;
    std::memcpy(&length, start.data(), sizeof length);
    AGGREX_ASSIGN(const std::string json, ReadHeader(*file, sizeof length, length));
    if (json.empty()) return BadInput("its header is empty");
    AGGREX_ASSIGN(Header header, headers_.Parse(json));

    StoredModel model;
    model.table = std::move(header.table);
    model.text = std::move(header.metadata);
    model.sources = {BytesFrom(file, sizeof length + length)};
    const int64_t size = model.sources[0]->size();
    if (size != header.data_bytes) {
      return BadInput(size < header.data_bytes ? "the file is cut short" : "the file is too long",
                      ": its tensors take ", header.data_bytes, " bytes, and it has ", size);
    }
    return model;
  }

  // The format cannot share, so each name of a tied tensor gets a copy.
  Status Create(const std::string& path, const OutputPlan& plan,
                ModelWriter& writer) const override {
    // Wide types first, which aligns every tensor; then by name, the order in which blocks come.
    std::vector<OutputPlan::Entry> entries = plan.entries;
    std::ranges::sort(entries, {}, [&](const OutputPlan::Entry& entry) {
      return std::pair(-ElementBytes(plan.type[entry.tensor].dtype), std::string_view(entry.name));
    });
    std::vector<StoredTensor> tensors;
    int64_t offset = 0;
    for (const auto& [name, tensor] : entries) {
      tensors.push_back({{name, plan.type[tensor].dtype, plan.type[tensor].shape}, {0, offset}});
      offset += plan.type[tensor].bytes();
    }
    const StatusOr<std::string> json = HeaderText(tensors, plan.metadata);
    AGGREX_TRY(At(json.status(), Quote(path)));
    const uint64_t length = json->size();

    AGGREX_ASSIGN(ByteSink * file, writer.files().Add(path));
    AGGREX_TRY(file->Write(0, std::as_bytes(std::span(&length, 1))));
    AGGREX_TRY(file->Write(sizeof length, AsBytes(*json)));
    for (size_t i = 0; i < entries.size(); ++i) {
      writer.Place(entries[i].tensor, *file, sizeof length + length + tensors[i].extent.offset);
    }
    return OkStatus();
  }

 private:
  mutable HeaderCache headers_;
};

}  // namespace
}  // namespace aggrex::safetensors

AGGREX_PLUGIN(".safetensors", registrar) {
  registrar.AddFormat(".safetensors", "Reads and writes safetensors files.",
                      std::make_shared<aggrex::safetensors::Safetensors>());
}
