// Stores each input as a file for the reader that the program is named after, opens it, and reads
// every tensor.
#include <zip.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "absl/log/check.h"
#include "core/format.h"

namespace aggrex {
namespace {

namespace fs = std::filesystem;

// Mutations rarely keep a length in step with what it measures, so each reader also takes its inner
// part alone, which is framed here.
class Files {
 public:
  Files() {
    std::string name = fs::temp_directory_path() / "aggrex-fuzz-XXXXXX";
    CHECK(mkdtemp(name.data()) != nullptr);
    folder_ = name;
  }
  ~Files() { fs::remove_all(folder_); }

  std::string Store(std::string_view reader, std::string_view bytes) const {
    if (reader == "numpy") return Write(bytes.starts_with("PK") ? "a.npz" : "a.npy", bytes);
    if (reader == "pytorch")
      return bytes.starts_with('\x80') ? WriteArchive(bytes) : Write("a.pt", bytes);
    if (reader == "safetensors")
      return Write("a.safetensors", bytes.starts_with('{') ? Frame(bytes) : bytes);
    CHECK_EQ(reader, "folder");
    // Files between bytes of 0xFF; the shards as for Frame.
    Write("model.safetensors.index.json", Cut(bytes, '\xFF'));
    Write("adapter_config.json", Cut(bytes, '\xFF'));
    Write("a.safetensors", Frame(Cut(bytes, '\xFF')));
    Write("b.safetensors", Frame(bytes));
    return folder_;
  }

 private:
  static std::string_view Cut(std::string_view& bytes, char separator) {
    const std::string_view front = bytes.substr(0, bytes.find(separator));
    bytes.remove_prefix(std::min(front.size() + 1, bytes.size()));
    return front;
  }

  // A safetensors file from its header, a NUL, and its data.
  static std::string Frame(std::string_view bytes) {
    const std::string_view header = Cut(bytes, '\0');
    const uint64_t length = header.size();
    return absl::StrCat(AsText(std::as_bytes(std::span(&length, 1))), header, bytes);
  }

  std::string Write(const char* name, std::string_view bytes) const {
    fs::remove(folder_ / name);
    std::ofstream(folder_ / name, std::ios::binary) << bytes;
    return folder_ / name;
  }

  // Any bytes serve as storages, so the pickle's own do.
  std::string WriteArchive(std::string_view pickle) const {
    const std::string path = folder_ / "a.pt";
    fs::remove(path);
    zip_t* zip = zip_open(path.c_str(), ZIP_CREATE, nullptr);
    for (const char* name : {"a/data.pkl", "a/data/0", "a/data/1", "a/data/2", "a/data/3"}) {
      const auto index =
          zip_file_add(zip, name, zip_source_buffer(zip, pickle.data(), pickle.size(), 0), 0);
      zip_set_file_compression(zip, index, ZIP_CM_STORE, 0);
    }
    CHECK(zip_close(zip) == 0);
    return path;
  }

  fs::path folder_;
};

void ReadAll(const StoredModel& model) {
  int64_t scalars = 0;
  for (const TensorType& type : model.type().tensors()) scalars += type.size();
  if (scalars > 1 << 20) return;  // A view may repeat one value without end.
  for (int tensor = 0; tensor < model.type().size(); ++tensor) {
    std::vector<std::byte> bytes(model.type()[tensor].bytes());
    const Status read =
        model.Read({{{tensor, 0, size_t(model.type()[tensor].size())}}}, bytes.data());
    CHECK(read.ok() || (IsBadInput(read) && read.message().starts_with("its compressed"))) << read;
  }
}

}  // namespace
}  // namespace aggrex

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static aggrex::Registry registry;
  static const aggrex::Files files;
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  const auto model =
      aggrex::ModelReader(registry).Open(files.Store(program_invocation_short_name, bytes));
  if (model.ok()) {
    aggrex::ReadAll(**model);
  } else {
    CHECK(aggrex::IsBadInput(model.status())) << model.status();
  }
  return 0;
}
