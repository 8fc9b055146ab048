// Spec files in their three spellings. The two message forms are rewritten as chain syntax, so that
// one parser checks all values.
#include "absl/strings/match.h"
#include "core/file.h"
#include "core/spec.h"
#include "core/spec.pb.h"
#include "core/text.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/text_format.h"
#include "google/protobuf/util/json_util.h"

namespace aggrex {
namespace {

namespace protobuf = google::protobuf;

Status ParseTextFormat(const std::string& text, protobuf::Message& out, bool lenient) {
  struct : protobuf::io::ErrorCollector {
    void RecordError(int line, int /*column*/, std::string_view message) override {
      first.Update(BadUsage("line ", line + 1, ": ", message));
    }
    Status first;
  } errors;
  protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&errors);
  parser.AllowUnknownField(lenient);
  parser.SetRecursionLimit(32);
  if (!parser.ParseFromString(text, &out)) errors.first.Update(BadUsage("it is malformed"));
  return errors.first;
}

// Adds a stage with an empty config, which it returns.
StatusOr<Factory::Config*> AddStage(Registry& registry, const std::string& name, Spec& spec) {
  AGGREX_ASSIGN(const Factory* factory, registry.Find(name));
  if (!factory->config) return BadUsage(Quote(name), " is a file format");
  const std::shared_ptr<Factory::Config> config(factory->config->New());
  spec.stages.push_back({factory, config});
  return config.get();
}

Status CheckVersion(uint32_t version) {
  if (version == 1) return OkStatus();
  return BadUsage("it has format version ", version, ", and this aggrex reads version 1");
}

StatusOr<std::string> FromTextFormat(Registry& registry, const std::string& text) {
  SpecOutline outline;
  AGGREX_TRY(ParseTextFormat(text, outline, /*lenient=*/true));
  AGGREX_TRY(CheckVersion(outline.version()));
  Spec spec;
  std::vector<Factory::Config*> configs;
  for (const auto& stage : outline.stages()) {
    AGGREX_ASSIGN(configs.emplace_back(), AddStage(registry, stage.name(), spec));
  }
  PipelineSpec whole;
  AGGREX_TRY(ParseTextFormat(text, whole, /*lenient=*/false));
  for (int i = 0; i < whole.stages_size(); ++i) {
    const auto& stage = whole.stages(i);
    if (stage.has_config() && !stage.config().UnpackTo(configs[i])) {
      return BadUsage("the config of ", stage.name(), " must be [type.googleapis.com/",
                      configs[i]->GetTypeName(), "]");
    }
  }
  return spec.ToString();
}

StatusOr<std::string> FromJson(Registry& registry, const std::string& text) {
  SpecOutline outline;
  AGGREX_TRY(protobuf::util::JsonStringToMessage(text, &outline));
  AGGREX_TRY(CheckVersion(outline.version()));
  Spec spec;
  for (auto& stage : *outline.mutable_stages()) {
    AGGREX_ASSIGN(Factory::Config * config, AddStage(registry, stage.name(), spec));
    stage.mutable_json_config()->mutable_fields()->erase("@type");  // The name implies it.
    std::string fields;
    AGGREX_TRY(protobuf::util::MessageToJsonString(stage.json_config(), &fields));
    AGGREX_TRY(At(protobuf::util::JsonStringToMessage(fields, config), stage.name()));
  }
  return spec.ToString();
}

StatusOr<Spec> ReadSpec(Registry& registry, const std::string& path) {
  AGGREX_ASSIGN(std::string text, ReadTextFile(path));
  if (absl::EndsWithIgnoreCase(path, ".txtpb")) {
    AGGREX_ASSIGN(text, FromTextFormat(registry, text));
  } else if (absl::EndsWithIgnoreCase(path, ".json")) {
    AGGREX_ASSIGN(text, FromJson(registry, text));
  }
  return ParseSpec(registry, text);
}

}  // namespace

StatusOr<Spec> LoadSpec(Registry& registry, std::string_view text_or_file) {
  if (!text_or_file.starts_with('@')) return ParseSpec(registry, text_or_file);
  const std::string path(text_or_file.substr(1));
  StatusOr<Spec> spec = ReadSpec(registry, path);
  if (!spec.ok()) return BadUsage("spec file ", Quote(path), ": ", spec.status().message());
  return spec;
}

}  // namespace aggrex
