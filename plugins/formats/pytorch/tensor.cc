#include "plugins/formats/pytorch/tensor.h"

#include <algorithm>

#include "core/format_support.h"
#include "core/text.h"
#include "plugins/formats/pytorch/operations.h"
#include "plugins/storage/zip_writer.h"

namespace aggrex::pytorch {
namespace {

// The older dtypes have a storage class each. The others are named beside an untyped storage.
struct StorageClass {
  std::string_view name;
  DType dtype;
};
constexpr StorageClass kStorageClasses[] = {
    {"FloatStorage", DType::kF32},       {"LongStorage", DType::kI64},
    {"HalfStorage", DType::kF16},        {"BFloat16Storage", DType::kBF16},
    {"DoubleStorage", DType::kF64},      {"IntStorage", DType::kI32},
    {"ShortStorage", DType::kI16},       {"CharStorage", DType::kI8},
    {"ByteStorage", DType::kU8},         {"BoolStorage", DType::kBool},
    {"ComplexFloatStorage", DType::kC64}};

StatusOr<DType> ParseDType(std::string_view name) {
  const StorageClass* known = std::ranges::find(kStorageClasses, name, &StorageClass::name);
  if (known != std::end(kStorageClasses)) return known->dtype;
  for (int i = 0; i < kDTypeCount; ++i) {
    if (DTypeName(static_cast<DType>(i)) == name) return static_cast<DType>(i);
  }
  return BadInput("its dtype ", Quote(name == "ComplexDoubleStorage" ? "complex128" : name),
                  " cannot be aggregated");
}

bool ReadIntegers(const Object& list, std::vector<int64_t>& out) {
  for (const Object* item : list.items) {
    if (item->kind != Object::kInteger) return false;
    out.push_back(item->integer);
  }
  return list.kind == Object::kList;
}

class Pickler {
 public:
  template <typename... Opcodes>
  Pickler& Put(Opcodes... opcodes) {
    (bytes_.push_back(static_cast<char>(opcodes)), ...);
    return *this;
  }
  Pickler& Global(std::string_view module, std::string_view name) {
    absl::StrAppend(&Put(kGlobal).bytes_, module, "\n", name, "\n");
    return *this;
  }
  Pickler& Text(std::string_view text) {
    storage::AppendBytes<uint32_t>(Put(kBinUnicode).bytes_, text.size());
    bytes_ += text;
    return *this;
  }
  Pickler& Integer(int64_t number) {
    storage::AppendBytes(Put(kLong1, sizeof number).bytes_, number);
    return *this;
  }
  Pickler& Integers(const std::vector<int64_t>& numbers) {
    Put(kMark);
    for (const int64_t number : numbers) Integer(number);
    return Put(kTuple);
  }
  Pickler& OrderedDict() { return Global("collections", "OrderedDict").Put(kEmptyTuple, kReduce); }

  void Tensor(const TensorType& type, std::string_view key) {
    const StorageClass* typed =
        std::ranges::find(kStorageClasses, type.dtype, &StorageClass::dtype);
    const bool untyped = typed == std::end(kStorageClasses);
    Global("torch._utils", untyped ? "_rebuild_tensor_v3" : "_rebuild_tensor_v2");
    Put(kMark, kMark).Text("storage");
    Global(untyped ? "torch.storage" : "torch", untyped ? "UntypedStorage" : typed->name);
    Text(key).Text("cpu").Integer(type.bytes() / (untyped ? 1 : ElementBytes(type.dtype)));
    Put(kTuple, kBinPersId);
    Integer(0).Integers(type.shape).Integers(storage::DenseStrides(type.shape));
    Put(kNewFalse).OrderedDict();  // requires_grad, and the hooks.
    if (untyped) Global("torch", DTypeName(type.dtype));
    Put(kTuple, kReduce);
  }

  std::string Finish() { return std::move(Put(kStop).bytes_); }

 private:
  std::string bytes_;
};

}  // namespace

bool IsTensor(const Object& object) {
  const Object& function = object[0];
  return object.kind == Object::kCall && function.kind == Object::kGlobal &&
         function[0].text.starts_with("torch.") && function[1].text.starts_with("_rebuild_");
}

StatusOr<PickledTensor> ReadTensor(const Object& object) {
  std::string_view function = object[0][1].text;
  const Object* arguments = &object[1];
  // Parameters, subclasses and tensors of some devices wrap a plain tensor.
  for (size_t depth = 0; depth < kMaxNesting; ++depth) {
    const Object& inner = (*arguments)[0];
    if (function == "_rebuild_from_type_v2") {
      function = inner[1].text;
      arguments = &(*arguments)[2];
    } else if ((function.starts_with("_rebuild_parameter") ||
                function == "_rebuild_device_tensor_from_cpu_tensor") &&
               IsTensor(inner)) {
      function = inner[0][1].text;
      arguments = &inner[1];
    } else {
      break;
    }
  }
  const bool untyped = function == "_rebuild_tensor_v3";
  if (!untyped && function != "_rebuild_tensor_v2") {
    return BadInput("it is not a plain, dense tensor (", Quote(function),
                    "); convert it with .to_dense(), .dequantize() or .full_tensor()");
  }

  // (storage, offset, shape, strides, requires_grad, hooks, [dtype,] flags), where the storage's id
  // is ("storage", class, key, device, size).
  const Object& storage = (*arguments)[0];
  const Object& offset = (*arguments)[1];
  PickledTensor tensor{.storage = storage[0][2].text};
  storage::Strided& view = tensor.view;
  if (storage.kind != Object::kPersistent || offset.kind != Object::kInteger ||
      offset.integer < 0 || offset.integer > kMaxScalars ||
      !ReadIntegers((*arguments)[2], view.shape) || !ReadIntegers((*arguments)[3], view.strides) ||
      view.shape.size() != view.strides.size()) {
    return BadInput("its description is malformed");
  }
  if (!(*arguments)[untyped ? 7 : 6].items.empty()) {
    return BadInput("it is a conjugated or negated view; save tensor.resolve_conj().resolve_neg()");
  }
  AGGREX_ASSIGN(view.dtype, ParseDType((untyped ? (*arguments)[6] : storage[0][1])[1].text));
  view.offset = offset.integer * ElementBytes(view.dtype);
  return tensor;
}

std::string PickleStateDict(const OutputPlan& plan) {
  Pickler pickler;
  pickler.Put(kProto, 2).OrderedDict().Put(kMark);
  for (const auto& [name, tensor] : plan.entries) {
    pickler.Text(name).Tensor(plan.type[tensor], absl::StrCat(tensor));
  }
  return pickler.Put(kSetItems).Finish();
}

}  // namespace aggrex::pytorch
