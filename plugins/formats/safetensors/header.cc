#include "plugins/formats/safetensors/header.h"

#include <algorithm>
#include <deque>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "core/format_support.h"
#include "core/text.h"

namespace aggrex::safetensors {
namespace {

using Json = nlohmann::json;

// In the order of DType.
constexpr std::string_view kDTypes[kDTypeCount] = {
    "BOOL", "U8",   "I8",  "U16", "I16",     "U32",     "I32",         "U64",         "I64",
    "F16",  "BF16", "F32", "F64", "F8_E4M3", "F8_E5M2", "F8_E4M3FNUZ", "F8_E5M2FNUZ", "C64"};
// Codes and scales of block-scaled formats, which mean nothing apart from each other.
constexpr std::string_view kBlockScaledDTypes[] = {"F4", "F6_E2M3", "F6_E3M2", "F8_E8M0"};
constexpr std::string_view kMetadataKey = "__metadata__";

// Takes the parser's events. No JSON tree is built, so memory follows the tensors.
class HeaderReader {
 public:
  bool start_object(size_t) {
    if (++depth_ > 2) return Unexpected();
    if (depth_ == 2 && !in_metadata()) {
      status_ = CheckTensorCount(tensors_.size() + 1);
      tensors_.push_back({{.name = name_}, {}});
      offsets_.clear();
      has_dtype_ = has_shape_ = false;
    }
    return status_.ok();
  }
  bool end_object() {
    if (depth_-- != 2 || in_metadata()) return true;
    if (!has_dtype_ || !has_shape_ || offsets_.size() != 2) {
      return Fail("tensor ", Quote(name_), " needs a dtype, a shape and two data_offsets");
    }
    tensors_.back().extent.offset = offsets_[0];
    sizes_.push_back(offsets_[1] - offsets_[0]);
    return true;
  }
  bool key(std::string& text) {
    (depth_ == 1 ? name_ : field_) = text;
    return true;
  }
  bool start_array(size_t) {
    if (depth_++ != 2 || in_metadata()) return Unexpected();
    if (field_ == "shape" && std::exchange(has_shape_, true)) return Unexpected();
    return true;
  }
  bool end_array() { return depth_-- != 0; }
  bool number_unsigned(uint64_t number) {
    if (field_ != "shape" && field_ != "data_offsets") return Other();
    if (depth_ != 3 || number > INT64_MAX) return Unexpected();
    std::vector<int64_t>& list = field_ == "shape" ? tensors_.back().type.shape : offsets_;
    if (list.size() == kMaxRank) {
      return Fail("tensor ", Quote(name_), " has more than the limit of ", kMaxRank, " dimensions");
    }
    list.push_back(number);
    return true;
  }
  bool string(std::string& text) {
    if (depth_ == 2 && in_metadata()) {
      metadata_.emplace_back(field_, text);
      return metadata_.size() <= kMaxTensors ||
             Fail("it has more than the limit of ", kMaxTensors, " metadata entries");
    }
    if (depth_ != 2 || field_ != "dtype") return Other();
    const auto* known = std::ranges::find(kDTypes, text);
    if (known == std::end(kDTypes)) {
      const bool scaled = std::ranges::contains(kBlockScaledDTypes, text);
      return Fail("tensor ", Quote(name_), " has dtype ", Quote(text), ", which ",
                  scaled ? "is block-scaled and cannot be aggregated; dequantise the model first"
                         : "safetensors does not have");
    }
    tensors_.back().type.dtype = static_cast<DType>(known - kDTypes);
    return has_dtype_ = true;
  }
  bool null() { return (depth_ == 1 && in_metadata()) || Other(); }
  bool boolean(bool) { return Other(); }
  bool number_integer(int64_t) { return Other(); }
  bool number_float(double, const std::string&) { return Other(); }
  bool binary(Json::binary_t&) { return Other(); }
  bool parse_error(size_t, const std::string&, const Json::exception&) {
    return Fail("its header is not valid JSON");
  }

  StatusOr<Header> Finish() && {
    AGGREX_TRY(status_);
    Header header;
    for (auto& [key, value] : metadata_) header.metadata[std::move(key)] = std::move(value);
    AGGREX_ASSIGN(header.table, TensorTable::Create(tensors_));
    const TensorTable& table = *header.table;
    std::vector<std::tuple<int64_t, int64_t, int>> ranges;
    for (size_t i = 0; i < sizes_.size(); ++i) {
      const TensorType& type = table.type[table.order[i]];
      if (sizes_[i] != type.bytes()) {
        return BadInput("tensor ", Quote(type.name), " is ", type.ToString(), ", which takes ",
                        type.bytes(), " bytes, but its data_offsets span ", sizes_[i]);
      }
      ranges.emplace_back(table.extents[table.order[i]].offset, sizes_[i], table.order[i]);
    }
    std::ranges::sort(ranges);
    for (const auto& [offset, size, tensor] : ranges) {
      if (offset != header.data_bytes) {
        return BadInput("tensor ", Quote(table.type[tensor].name),
                        offset < header.data_bytes ? " overlaps another" : " follows a gap");
      }
      header.data_bytes += size;
    }
    return header;
  }

 private:
  bool in_metadata() const { return name_ == kMetadataKey; }
  template <typename... Parts>
  bool Fail(const Parts&... parts) {
    status_ = BadInput(parts...);
    return false;
  }
  bool Unexpected() { return Fail("its header is malformed at ", Quote(name_)); }
  // Fields that the format does not define are passed over.
  bool Other() {
    const bool defined = field_ == "dtype" || field_ == "shape" || field_ == "data_offsets";
    return (depth_ >= 2 && !in_metadata() && !defined) || Unexpected();
  }

  Status status_;
  int depth_ = 0;
  std::string name_, field_;
  std::vector<int64_t> offsets_;
  bool has_dtype_ = false;
  bool has_shape_ = false;
  std::vector<StoredTensor> tensors_;
  std::vector<int64_t> sizes_;
  std::deque<std::pair<std::string, std::string>> metadata_;
};

// Parsing takes a microsecond a tensor, so a long header's are first counted by their last field.
Status CheckLength(std::string_view json) {
  constexpr std::string_view kField = R"("data_offsets")";
  if (json.size() <= kMaxTensors * kField.size()) return OkStatus();
  size_t count = 0;
  for (size_t at = 0; (at = json.find(kField, at)) != json.npos;) {
    at += kField.size();
    // As a tensor's name or in the metadata, the word is followed by something else.
    count +=
        absl::StripLeadingAsciiWhitespace(absl::StripPrefix(json.substr(at), ":")).starts_with('[');
  }
  return CheckTensorCount(count);
}

}  // namespace

StatusOr<Header> ParseHeader(std::string_view json) {
  AGGREX_TRY(CheckLength(json));
  HeaderReader reader;
  Json::sax_parse(json, &reader);
  return std::move(reader).Finish();
}

StatusOr<std::string> HeaderText(std::span<const StoredTensor> tensors, const Metadata& metadata) {
  std::vector<std::string> members;
  try {
    if (!metadata.empty()) {
      members.push_back(absl::StrCat("\"", kMetadataKey, "\":", Json(metadata).dump()));
    }
    for (const auto& [type, extent] : tensors) {
      if (type.name == kMetadataKey) return Failure("a tensor cannot be named ", kMetadataKey);
      members.push_back(absl::StrCat(Json(type.name).dump(), R"(:{"dtype":")",
                                     kDTypes[static_cast<int>(type.dtype)], R"(","shape":[)",
                                     absl::StrJoin(type.shape, ","), R"(],"data_offsets":[)",
                                     extent.offset, ",", extent.offset + type.bytes(), "]}"));
    }
  } catch (const Json::type_error&) {
    return Failure("a tensor's name is not UTF-8, which safetensors requires");
  }
  std::string text = absl::StrCat("{", absl::StrJoin(members, ","), "}");
  text.resize((text.size() + 7) / 8 * 8, ' ');
  return text;
}

}  // namespace aggrex::safetensors
