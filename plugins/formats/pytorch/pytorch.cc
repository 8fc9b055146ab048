// What torch.save writes since PyTorch 1.6: a zip archive with one folder, which holds a pickle,
// data.pkl, and the bytes of each storage as data/KEY.
#include <bit>

#include "core/format.h"
#include "core/format_support.h"
#include "core/plugin.h"
#include "core/text.h"
#include "plugins/formats/pytorch/state_dict.h"
#include "plugins/formats/pytorch/tensor.h"
#include "plugins/storage/model_builder.h"
#include "plugins/storage/zip_writer.h"

namespace aggrex::pytorch {
namespace {

Status NotAnArchive(std::string_view start) {
  // The old format opens with a pickle of the number 0x1950a86a20f9469cfc6c.
  if (start.contains("\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19")) {
    return BadInput(
        "it is in the format of PyTorch before 1.6. Convert it with: "
        "torch.save(torch.load(path, map_location='cpu', weights_only=True), new_path)");
  }
  if (start.size() > 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5 && start[2] != 0) {
    return BadInput(
        "it is a plain pickle; save the model with torch.save(model.state_dict(), path)");
  }
  return NotA("PyTorch checkpoint", start);
}

class Archive {
 public:
  explicit Archive(storage::ZipReader zip) : zip_(std::move(zip)) {
    for (size_t i = 0; i < zip_.size(); ++i) {
      const std::string_view name = zip_.Name(i);
      if (!name.ends_with("/data.pkl")) continue;
      folder_ = name.substr(0, name.rfind('/') + 1);
      break;
    }
  }

  bool Has(std::string_view record) const { return Find(record).has_value(); }
  StatusOr<storage::Member> Locate(std::string_view record) const {
    const std::optional<size_t> index = Find(record);
    if (!index) return BadInput("the archive lacks ", Quote(record));
    return zip_.Locate(*index);
  }
  StatusOr<std::string> Read(std::string_view record) const {
    AGGREX_ASSIGN(const storage::Member member, Locate(record));
    return storage::ReadFront(zip_.file(), member, member.size);
  }

 private:
  std::optional<size_t> Find(std::string_view record) const {
    return zip_.Find(absl::StrCat(folder_, record));
  }

  storage::ZipReader zip_;
  std::string folder_;
};

Status AddTensor(const Archive& archive, NamedTensor named, bool big_endian,
                 storage::ModelBuilder& builder) {
  StatusOr<PickledTensor> tensor = ReadTensor(*named.object);
  const StatusOr<storage::Member> member =
      tensor.ok() ? archive.Locate(absl::StrCat("data/", tensor->storage)) : tensor.status();
  if (!member.ok()) return At(member.status(), "tensor ", Quote(named.name));
  tensor->view.big_endian = big_endian;
  return builder.Add(std::move(named.name), *member, std::move(tensor->view));
}

Metadata MetadataOf(const Object& root) {
  Metadata metadata = {{"format", "pt"}};
  const Object* count = root.Find("num_examples");
  if (count != nullptr && count->kind == Object::kInteger) {
    metadata["num_examples"] = absl::StrCat(count->integer);
  } else if (count != nullptr && count->kind == Object::kFloat) {
    metadata["num_examples"] = NumberText(std::bit_cast<double>(count->integer));
  }
  return metadata;
}

class PyTorch final : public Format {
 public:
  StatusOr<StoredModel> Open(const std::string& path, ModelReader& reader) const override {
    AGGREX_ASSIGN(const ByteSourcePtr file, reader.files().Open(path));
    AGGREX_ASSIGN(const std::string start, ReadStart(*file));
    if (!start.starts_with("PK")) return NotAnArchive(start);
    AGGREX_ASSIGN(storage::ZipReader zip, storage::ZipReader::Open(file));
    const Archive archive(std::move(zip));
    if (!archive.Has("data.pkl")) return NotA("PyTorch checkpoint", start);
    AGGREX_ASSIGN(const std::string bytes, archive.Read("data.pkl"));
    AGGREX_ASSIGN(const std::string byte_order,
                  archive.Has("byteorder") ? archive.Read("byteorder") : "little");

    AGGREX_ASSIGN(const Pickle pickle, Pickle::Parse(bytes));
    AGGREX_ASSIGN(auto tensors, FindStateDict(pickle.root(), reader.options().state_dict));
    storage::ModelBuilder builder(file);
    for (NamedTensor& tensor : tensors) {
      AGGREX_TRY(AddTensor(archive, std::move(tensor), byte_order == "big", builder));
    }
    AGGREX_ASSIGN(StoredModel model, std::move(builder).Build());
    model.text = MetadataOf(pickle.root());
    return model;
  }

  // The names of a tied tensor share one storage.
  Status Create(const std::string& path, const OutputPlan& plan,
                ModelWriter& writer) const override {
    std::vector<storage::NewMember> members = {{"archive/data.pkl", PickleStateDict(plan)},
                                               {"archive/byteorder", "little"},
                                               {"archive/version", "3\n"}};
    std::vector<bool> stored(plan.type.size());
    for (const auto& [name, tensor] : plan.entries) {
      if (!stored[tensor]) members.push_back({absl::StrCat("archive/data/", tensor), "", tensor});
      stored[tensor] = true;
    }
    return storage::CreateZip(path, plan.type, std::move(members), writer);
  }
};

}  // namespace
}  // namespace aggrex::pytorch

AGGREX_PLUGIN(".bin .ckpt .pt .pth", registrar) {
  const auto format = std::make_shared<aggrex::pytorch::PyTorch>();
  for (const char* extension : {".bin", ".ckpt", ".pt", ".pth"}) {
    registrar.AddFormat(extension, "Reads and writes PyTorch state dicts, and never runs code.",
                        format);
  }
}
