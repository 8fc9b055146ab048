#include "core/type.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/stored.pb.h"
#include "core/text.h"

namespace aggrex {

std::string_view DTypeName(DType dtype) {
  constexpr std::string_view kNames[kDTypeCount] = {
      "bool",    "uint8",         "int8",        "uint16",          "int16",           "uint32",
      "int32",   "uint64",        "int64",       "float16",         "bfloat16",        "float32",
      "float64", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "complex64"};
  return kNames[static_cast<int>(dtype)];
}

int64_t TensorType::size() const {
  uint64_t size = dtype == DType::kC64 ? 2 : 1;
  for (const int64_t dimension : shape) size *= dimension;
  return size;
}

std::string TensorType::ToString() const {
  if (shape.empty()) return std::string(DTypeName(dtype));
  return absl::StrCat(DTypeName(dtype), "[", absl::StrJoin(shape, ","), "]");
}

ValueType::ValueType() {
  static const auto* const kEmpty =
      new std::shared_ptr(std::make_shared<std::vector<TensorType>>());
  tensors_ = *kEmpty;
}

StatusOr<ValueType> ValueType::Create(std::vector<TensorType> tensors) {
  if (tensors.size() > kMaxTensors) {
    return BadInput(tensors.size(), " tensors are more than the limit of ", kMaxTensors);
  }
  if (!std::ranges::is_sorted(tensors, {}, &TensorType::name)) {
    std::ranges::sort(tensors, {}, &TensorType::name);
  }
  double total = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const TensorType& tensor = tensors[i];
    auto bad = [&](auto... cause) { return BadInput("tensor ", Quote(tensor.name), cause...); };
    if (i > 0 && tensor.name == tensors[i - 1].name) return bad(" appears twice");
    if (tensor.shape.size() > kMaxRank)
      return bad(" has more than the limit of ", kMaxRank, " dimensions");
    double size = 1;
    for (const int64_t dimension : tensor.shape) {
      if (dimension < 0) return bad(" has a negative dimension");
      size = std::min(size * dimension, 2.0 * kMaxScalars);
    }
    total += size;
    if (total > kMaxScalars)
      return bad(" takes the model past the limit of ", kMaxScalars, " values");
  }
  ValueType type;
  type.tensors_ = std::make_shared<std::vector<TensorType>>(std::move(tensors));
  return type;
}

StatusOr<ValueType> ValueType::Parse(std::string_view serialized) {
  stored::ValueType message;
  if (!message.ParseFromString(serialized)) return BadInput("the value type is malformed");
  std::vector<TensorType> tensors;
  for (const auto& tensor : message.tensors()) {
    if (tensor.dtype() >= kDTypeCount)
      return BadInput("tensor ", Quote(tensor.name()), " has an unknown dtype");
    tensors.push_back({tensor.name(),
                       static_cast<DType>(tensor.dtype()),
                       {tensor.shape().begin(), tensor.shape().end()}});
  }
  return Create(std::move(tensors));
}

std::string ValueType::Serialize() const {
  stored::ValueType message;
  for (const TensorType& tensor : tensors()) {
    auto& out = *message.add_tensors();
    out.set_name(tensor.name);
    out.set_dtype(static_cast<int>(tensor.dtype));
    for (const int64_t dimension : tensor.shape) out.add_shape(dimension);
  }
  return message.SerializeAsString();
}

std::optional<int> ValueType::Find(std::string_view name) const {
  const auto found = std::ranges::lower_bound(*tensors_, name, {}, &TensorType::name);
  if (found == tensors_->end() || found->name != name) return std::nullopt;
  return found - tensors_->begin();
}

bool ValueType::IsSumCompatible() const {
  return !std::ranges::contains(tensors(), DType::kBool, &TensorType::dtype);
}

bool ValueType::IsAverageCompatible() const {
  return std::ranges::all_of(tensors(), IsFloat, &TensorType::dtype);
}

std::optional<std::string> ValueType::DifferenceFrom(const ValueType& expected,
                                                     Floats floats) const {
  if (tensors_ == expected.tensors_) return std::nullopt;
  for (int i = 0; i < std::max(size(), expected.size()); ++i) {
    if (i == size() || (i < expected.size() && expected[i].name < (*this)[i].name)) {
      return absl::StrCat("tensor ", Quote(expected[i].name), " is missing");
    }
    const TensorType& own = (*this)[i];
    if (i == expected.size() || own.name != expected[i].name) {
      return absl::StrCat("tensor ", Quote(own.name), " is extra");
    }
    if (!own.Fits(expected[i]) || (floats == Floats::kSame && own.dtype != expected[i].dtype)) {
      return absl::StrCat("tensor ", Quote(own.name), " is ", own.ToString(), " where ",
                          expected[i].ToString(), " is expected");
    }
  }
  return std::nullopt;
}

bool TensorType::Fits(const TensorType& other) const {
  auto real = [](DType d) { return IsFloat(d) && d != DType::kC64; };
  return shape == other.shape && (dtype == other.dtype || (real(dtype) && real(other.dtype)));
}

std::string ValueType::ToString() const {
  std::string text = "<";
  std::vector<std::string_view> open;
  for (const TensorType& tensor : tensors()) {
    std::vector<std::string_view> path = absl::StrSplit(tensor.name, '.');
    const std::string_view leaf = path.back();
    path.pop_back();
    const size_t shared = std::ranges::mismatch(open, path).in1 - open.begin();
    text.append(open.size() - shared, '>');
    if (&tensor != &tensors().front()) text += ',';
    for (size_t level = shared; level < path.size(); ++level)
      absl::StrAppend(&text, path[level], "=<");
    absl::StrAppend(&text, leaf, "=", tensor.ToString());
    open = std::move(path);
  }
  return text.append(open.size() + 1, '>');
}

bool ValueType::operator==(const ValueType& other) const {
  return tensors_ == other.tensors_ || *tensors_ == *other.tensors_;
}

std::string PlacedType::ToString() const {
  if (placement == Placement::kServer) return absl::StrCat(member.ToString(), "@SERVER");
  return absl::StrCat("{", member.ToString(), "}@CLIENTS");
}

}  // namespace aggrex
