#include "plugins/formats/folder/index.h"

#include <nlohmann/json.hpp>

#include "core/format.h"
#include "core/format_support.h"
#include "core/text.h"

namespace aggrex::folder {
namespace {

using Json = nlohmann::json;

// Hands over the scalars of a document with the keys that lead to them. No tree is built.
class Leaves {
 public:
  using Visit = absl::FunctionRef<Status(std::span<const std::string> keys, const Json& value)>;

  static Status Parse(std::string_view json, Visit visit) {
    Leaves leaves(visit);
    Json::sax_parse(json, &leaves);
    return leaves.status_;
  }

  bool start_object(size_t) {
    keys_.emplace_back();
    return keys_.size() <= kMaxNesting ||
           Keep(BadInput("it nests past the limit of ", kMaxNesting, " levels"));
  }
  bool end_object() {
    keys_.pop_back();
    return true;
  }
  bool start_array(size_t size) { return start_object(size); }
  bool end_array() { return end_object(); }
  bool key(std::string& text) {
    keys_.back() = text;
    return true;
  }
  bool null() { return true; }
  bool binary(Json::binary_t&) { return true; }
  bool boolean(bool value) { return Keep(visit_(keys_, value)); }
  bool string(std::string& text) { return Keep(visit_(keys_, text)); }
  bool number_integer(int64_t value) { return number_float(value, ""); }
  bool number_unsigned(uint64_t value) { return number_float(value, ""); }
  bool number_float(double value, const std::string&) { return Keep(visit_(keys_, value)); }
  bool parse_error(size_t position, const std::string&, const Json::exception&) {
    return Keep(BadInput("it is not valid JSON at byte ", position));
  }

 private:
  explicit Leaves(Visit visit) : visit_(visit) {}
  bool Keep(Status status) {
    status_ = std::move(status);
    return status_.ok();
  }

  Visit visit_;
  std::vector<std::string> keys_;
  Status status_;
};

// Parsing takes a microsecond a tensor, so the keys of the weight map are counted first.
Status CheckLength(std::string_view json) {
  const size_t start = json.find('{', json.find(R"("weight_map":)"));
  if (start == json.npos) return OkStatus();
  json = json.substr(start, json.find('}', start) - start);
  size_t keys = 0;
  for (size_t at = 1; (at = json.find(':', at + 1)) != json.npos;) {
    keys += json[at - 1] == '"' && json[at - 2] != '\\';
  }
  return CheckTensorCount(keys);
}

}  // namespace

StatusOr<WeightMap> ParseIndex(std::string_view json) {
  AGGREX_TRY(CheckLength(json));
  std::vector<std::pair<std::string, std::string>> listed;
  AGGREX_TRY(Leaves::Parse(json, [&](std::span<const std::string> keys, const Json& value) {
    if (keys.size() != 2 || keys[0] != "weight_map") return OkStatus();
    const auto* shard = value.get_ptr<const std::string*>();
    if (shard == nullptr || shard->find_first_of(std::string_view("/\0", 2)) != shard->npos) {
      return BadInput("the shard of tensor ", Quote(keys[1]), " is not a file in the folder");
    }
    listed.emplace_back(keys[1], *shard);
    return CheckTensorCount(listed.size());
  }));
  if (listed.empty()) return BadInput("it has no weight_map");
  WeightMap shards;
  for (auto& [tensor, shard] : listed) {
    if (!shards.try_emplace(tensor, std::move(shard)).second) {
      return BadInput("it lists tensor ", Quote(tensor), " twice");
    }
  }
  return shards;
}

std::string IndexText(const WeightMap& shards, int64_t total_bytes) {
  const Json index = {{"metadata", {{"total_size", total_bytes}}}, {"weight_map", shards}};
  return index.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

StatusOr<Metadata> ParseAdapterSettings(std::string_view json) {
  Metadata settings = {{"use_rslora", "false"}};
  Metadata pattern;
  AGGREX_TRY(Leaves::Parse(json, [&](std::span<const std::string> keys, const Json& value) {
    const auto text = [&] { return value.is_number() ? NumberText(value) : value.dump(); };
    if (keys.size() == 1 && (keys[0] == "lora_alpha" || keys[0] == "use_rslora")) {
      settings[keys[0]] = text();
    } else if (keys.size() == 2 && keys[0] == "alpha_pattern") {
      pattern[keys[1]] = text();
    }
    return CheckTensorCount(pattern.size());
  }));
  settings["alpha_pattern"] = Json(pattern).dump();
  return settings;
}

}  // namespace aggrex::folder
