// The types of values: trees of named tensors, placed at the server or at the clients.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/status.h"
#include "kernels/dtype.h"

namespace aggrex {

inline constexpr size_t kMaxTensors = 1'000'000;
inline constexpr size_t kMaxRank = 32;
inline constexpr int64_t kMaxScalars = int64_t{1} << 38;

// "float32", "bfloat16", "int64", "bool": the names that PyTorch uses.
std::string_view DTypeName(DType dtype);

struct TensorType {
  std::string name;  // The path from the root of the tree, with dots between the levels.
  DType dtype = DType::kF32;
  std::vector<int64_t> shape;

  // The number of scalars; a complex element counts as two.
  int64_t size() const;
  int64_t bytes() const { return size() * Width(dtype); }
  std::string ToString() const;  // float32[3,4]
  // The same shape, and the same dtype but for the precision of floats.
  bool Fits(const TensorType& other) const;
  bool operator==(const TensorType&) const = default;
};

// An immutable tree of tensors, cheap to copy. Tensors are numbered in the byte order of their
// names, so two types with the same names number them alike.
class ValueType {
 public:
  ValueType();
  // BadInput for a repeated name, a negative dimension, or a type past the limits above.
  static StatusOr<ValueType> Create(std::vector<TensorType> tensors);
  static StatusOr<ValueType> Parse(std::string_view serialized);
  std::string Serialize() const;

  std::span<const TensorType> tensors() const { return *tensors_; }
  const TensorType& operator[](int tensor) const { return (*tensors_)[tensor]; }
  int size() const { return tensors_->size(); }
  std::optional<int> Find(std::string_view name) const;

  // Every leaf is a number, not a bool.
  bool IsSumCompatible() const;
  // Every leaf is floating or complex.
  bool IsAverageCompatible() const;

  enum class Floats { kSame, kAnyPrecision };
  // Describes the first way in which this type departs from `expected`, naming the tensor.
  std::optional<std::string> DifferenceFrom(const ValueType& expected, Floats floats) const;

  std::string ToString() const;  // <fc=<bias=float32[3],weight=float32[3,4]>>
  bool operator==(const ValueType& other) const;

 private:
  std::shared_ptr<const std::vector<TensorType>> tensors_;
};

enum class Placement { kServer, kClients };

struct PlacedType {
  ValueType member;
  Placement placement = Placement::kServer;

  std::string ToString() const;  // {<...>}@CLIENTS or <...>@SERVER
  bool operator==(const PlacedType&) const = default;
};

}  // namespace aggrex
