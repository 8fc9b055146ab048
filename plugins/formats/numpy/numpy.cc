// NumPy's .npy, one array, and .npz, a zip archive of them.
#include "absl/strings/strip.h"
#include "core/format.h"
#include "core/format_support.h"
#include "core/plugin.h"
#include "core/text.h"
#include "plugins/formats/numpy/array_header.h"
#include "plugins/storage/model_builder.h"
#include "plugins/storage/zip_writer.h"

namespace aggrex::numpy {
namespace {

class Npy final : public Format {
 public:
  StatusOr<StoredModel> Open(const std::string& path, ModelReader& reader) const override {
    AGGREX_ASSIGN(const ByteSourcePtr file, reader.files().Open(path));
    const storage::Member whole{.size = file->size()};
    AGGREX_ASSIGN(storage::Strided array, ReadArrayHeader(*file, whole));
    storage::ModelBuilder builder(file);
    AGGREX_TRY(builder.Add("arr_0", whole, std::move(array)));  // As np.savez would name it.
    return std::move(builder).Build();
  }

  Status Create(const std::string& path, const OutputPlan& plan,
                ModelWriter& writer) const override {
    if (plan.type.size() != 1) {
      return BadUsage(Quote(path), ": a .npy file holds one array, and the model has ",
                      plan.type.size(), " tensors; write .npz");
    }
    const StatusOr<std::string> header = ArrayHeader(plan.type[0]);
    AGGREX_TRY(At(header.status(), Quote(path)));
    AGGREX_ASSIGN(ByteSink * file, writer.files().Add(path));
    writer.Place(0, *file, header->size());
    return file->Write(0, AsBytes(*header));
  }
};

class Npz final : public Format {
 public:
  StatusOr<StoredModel> Open(const std::string& path, ModelReader& reader) const override {
    AGGREX_ASSIGN(const ByteSourcePtr file, reader.files().Open(path));
    AGGREX_ASSIGN(const std::string start, ReadStart(*file));
    if (!start.starts_with("PK")) return NotA("NumPy archive", start);
    AGGREX_ASSIGN(const auto zip, storage::ZipReader::Open(file));
    storage::ModelBuilder builder(file);
    for (size_t i = 0; i < zip.size(); ++i) {
      std::string_view name = zip.Name(i);
      if (name.ends_with('/') || name.starts_with("__MACOSX/")) continue;
      if (!absl::ConsumeSuffix(&name, ".npy")) {
        return BadInput("it holds ", Quote(name), ", which is not a .npy array",
                        name.ends_with(".pkl") ? "; if torch.save wrote it, name it .pt" : "");
      }
      AGGREX_ASSIGN(const storage::Member member, zip.Locate(i));
      StatusOr<storage::Strided> array = ReadArrayHeader(zip.file(), member);
      if (!array.ok()) return At(array.status(), "tensor ", Quote(name));
      AGGREX_TRY(builder.Add(std::string(name), member, *std::move(array)));
    }
    return std::move(builder).Build();
  }

  // The format cannot share, so each name of a tied tensor gets a copy.
  Status Create(const std::string& path, const OutputPlan& plan,
                ModelWriter& writer) const override {
    std::vector<storage::NewMember> members;
    for (const auto& [name, tensor] : plan.entries) {
      StatusOr<std::string> header = ArrayHeader(plan.type[tensor]);
      AGGREX_TRY(At(header.status(), Quote(path)));
      members.push_back({name + ".npy", *std::move(header), tensor});
    }
    return storage::CreateZip(path, plan.type, std::move(members), writer);
  }
};

}  // namespace
}  // namespace aggrex::numpy

AGGREX_PLUGIN(".npy .npz", registrar) {
  registrar.AddFormat(".npy", "Reads and writes one NumPy array.",
                      std::make_shared<aggrex::numpy::Npy>());
  registrar.AddFormat(".npz", "Reads NumPy archives, compressed or not, and writes them.",
                      std::make_shared<aggrex::numpy::Npz>());
}
