#include "core/format.h"

#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "core/text.h"

namespace aggrex {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFolder = "folder";

bool IsFolder(const fs::path& path) {
  std::error_code error;
  return fs::is_directory(path, error);
}

std::string ExtensionOf(const fs::path& path) {
  return absl::AsciiStrToLower(path.extension().string());
}

std::string KnownExtensions(Registry& registry) {
  std::vector<std::string> names = registry.Names();
  std::erase_if(names, [](const std::string& name) { return !name.starts_with('.'); });
  return absl::StrJoin(names, ", ");
}

StatusOr<const Format*> FindFormat(Registry& registry, std::string_view name) {
  AGGREX_ASSIGN(const Factory* factory, registry.Find(name));
  const auto* format = std::get_if<std::shared_ptr<const Format>>(&factory->make);
  if (format == nullptr) return BadUsage("the plugin ", Quote(name), " is not a format");
  return format->get();
}

StatusOr<const Format*> InputFormat(Registry& registry, const fs::path& path) {
  std::error_code error;
  if (fs::is_directory(path, error)) return FindFormat(registry, kFolder);
  if (error) return BadInput("cannot open: ", error.message());
  // The last extension that is known counts, as in "checkpoint.pth.tar".
  for (fs::path name = path.filename(); name.has_extension(); name = name.stem()) {
    if (registry.Has(ExtensionOf(name))) return FindFormat(registry, ExtensionOf(name));
  }
  return BadInput("its name does not say which format it has; a model is a folder or ends in ",
                  KnownExtensions(registry));
}

StatusOr<const Format*> OutputFormat(Registry& registry, const fs::path& path) {
  if (path.empty()) return BadUsage("the output needs a name");
  if (!path.has_extension() || IsFolder(path)) return FindFormat(registry, kFolder);
  if (registry.Has(ExtensionOf(path))) return FindFormat(registry, ExtensionOf(path));
  return BadUsage(Quote(path.string()), ": the output's name must end in ",
                  KnownExtensions(registry), ", or in '/' for a folder");
}

}  // namespace

StatusOr<StoredModelPtr> ModelReader::Open(const std::string& path) {
  AGGREX_ASSIGN(const Format* format, InputFormat(registry_, path));
  AGGREX_ASSIGN(StoredModel model, format->Open(path, *this));
  return std::make_shared<const StoredModel>(std::move(model));
}

OutputPlan OutputPlan::Of(ValueType type) {
  OutputPlan plan;
  for (int tensor = 0; tensor < type.size(); ++tensor) {
    plan.entries.push_back({type[tensor].name, tensor});
  }
  plan.type = std::move(type);
  return plan;
}

ModelWriter::ModelWriter(Registry& registry, ValueType type, Transaction& files)
    : registry_(registry), type_(std::move(type)), files_(files), slots_(type_.size()) {}

StatusOr<std::unique_ptr<ModelWriter>> ModelWriter::Create(Registry& registry,
                                                           const std::string& path,
                                                           const OutputPlan& plan,
                                                           Transaction& files) {
  std::unique_ptr<ModelWriter> writer(new ModelWriter(registry, plan.type, files));
  AGGREX_TRY(writer->Include(path, plan));
  return writer;
}

Status ModelWriter::CheckName(Registry& registry, const std::string& path) {
  return OutputFormat(registry, path).status();
}

Status ModelWriter::Include(const std::string& path, const OutputPlan& plan) {
  AGGREX_ASSIGN(const Format* format, OutputFormat(registry_, path));
  return format->Create(path, plan, *this);
}

void ModelWriter::Place(int tensor, ByteSink& file, int64_t offset) {
  slots_[tensor].push_back({&file, offset});
}

Status ModelWriter::Write(std::span<const Segment> segments, const std::byte* data) {
  // Segments that follow each other both here and in the file take one write.
  Slot start{nullptr, 0};
  std::span<const std::byte> run;
  const auto flush = [&] {
    return run.empty() ? OkStatus() : start.file->Write(start.offset, run);
  };
  for (const Segment& segment : segments) {
    const size_t width = Width(type_[segment.tensor].dtype);
    for (Slot slot : slots_[segment.tensor]) {
      slot.offset += segment.offset * width;
      if (slot.file != start.file || slot.offset != start.offset + run.size() ||
          data != run.data() + run.size()) {
        AGGREX_TRY(flush());
        start = slot;
        run = {data, 0};
      }
      run = {run.data(), run.size() + segment.size * width};
    }
    data += segment.size * width;
  }
  return flush();
}

Status ModelWriter::Finish() {
  for (const auto& step : steps_) AGGREX_TRY(step());
  return OkStatus();
}

}  // namespace aggrex
