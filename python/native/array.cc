#include "python/native/array.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>
#include <string_view>

namespace aggrex::python {

// DLPack's DLManagedTensorVersioned.
struct ManagedTensor {
  uint32_t major, minor;
  void* context;
  void (*deleter)(ManagedTensor*);
  uint64_t flags;
  nb::dlpack::dltensor tensor;
};

namespace {

// The start of DLPack's DLPackExchangeAPI, through which torch 2.10 and later export a tensor at a
// tenth of a capsule's cost.
struct Exchange {
  uint32_t major, minor;
  const void* older;
  const void* allocate;
  int (*export_tensor)(void* object, ManagedTensor** out);
};

const Exchange* ExchangeOf(nb::handle type) {
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  constexpr const char* kName = "dlpack_exchange_api";
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
  const auto* exchange = static_cast<const Exchange*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  return exchange->major == 1 ? exchange : nullptr;
}

// DLPack's DLDataTypeCode.
enum Code : uint8_t {
  kInt = 0,
  kUInt = 1,
  kFloat = 2,
  kBFloat = 4,
  kComplex = 5,
  kBoolean = 6,
  kE4M3 = 10,
  kE4M3Fnuz = 11,
  kE5M2 = 12,
  kE5M2Fnuz = 13,
};

// In the order of DType.
constexpr Code kCodes[kDTypeCount] = {kBoolean, kUInt, kInt,  kUInt,     kInt,      kUInt,
                                      kInt,     kUInt, kInt,  kFloat,    kBFloat,   kFloat,
                                      kFloat,   kE4M3, kE5M2, kE4M3Fnuz, kE5M2Fnuz, kComplex};

int64_t ElementBytes(DType dtype) { return dtype == DType::kC64 ? 8 : Width(dtype); }

std::optional<DType> FindDType(uint8_t code, int64_t bits) {
  for (int i = 0; i < kDTypeCount; ++i) {
    const auto dtype = static_cast<DType>(i);
    if (kCodes[i] == code && ElementBytes(dtype) * 8 == bits) return dtype;
  }
  return std::nullopt;
}

// `format` is in the struct module's syntax.
std::optional<DType> BufferDType(std::string_view format, int64_t bytes) {
  if (format.starts_with('=') || format.starts_with('<')) format.remove_prefix(1);
  if (format == "Zf") return DType::kC64;
  if (format.size() != 1) return std::nullopt;
  constexpr std::pair<std::string_view, Code> kLetters[] = {
      {"fde", kFloat}, {"lqihb", kInt}, {"LQIHB", kUInt}, {"?", kBoolean}};
  for (const auto& [letters, code] : kLetters) {
    if (letters.contains(format[0])) return FindDType(code, bytes * 8);
  }
  return std::nullopt;
}

// The array types that are read without a call into Python code. Never released.
struct KnownTypes {
  nb::handle ndarray;
  nb::handle tensor;  // Null until a tensor has been seen.
  nb::handle to_dlpack;
  nb::handle is_neg;
  const Exchange* exchange = nullptr;
} known;

nb::handle Ndarray() {
  if (!known.ndarray) {
    known.ndarray = nb::object(nb::module_::import_("numpy").attr("ndarray")).release();
  }
  return known.ndarray;
}

template <size_t kBytes>
void GatherStrided(const std::byte* from, int64_t stride, size_t count, std::byte* out) {
  for (size_t i = 0; i < count; ++i, from += stride) std::memcpy(out + i * kBytes, from, kBytes);
}

}  // namespace

void BorrowedArray::ReleaseBuffer::operator()(Py_buffer* buffer) const {
  PyBuffer_Release(buffer);
  delete buffer;
}

void BorrowedArray::ReleaseManaged::operator()(ManagedTensor* managed) const {
  if (managed->deleter != nullptr) managed->deleter(managed);
}

bool BorrowedArray::TakeBuffer(nb::handle array) {
  buffer_.reset(new Py_buffer{});
  if (PyObject_GetBuffer(array.ptr(), buffer_.get(), PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    return false;
  }
  const std::optional<DType> dtype = BufferDType(buffer_->format, buffer_->itemsize);
  if (!dtype) return false;
  dtype_ = *dtype;
  data_ = static_cast<const std::byte*>(buffer_->buf);
  shape_.assign(buffer_->shape, buffer_->shape + buffer_->ndim);
  strides_.assign(buffer_->strides, buffer_->strides + buffer_->ndim);
  return true;
}

bool BorrowedArray::TakeDLPack(nb::handle array) {
  if (!nb::try_cast(array, dlpack_, /*convert=*/false)) return false;
  return TakeLayout({.data = const_cast<void*>(dlpack_.data()),
                     .device = {.device_type = dlpack_.device_type()},
                     .ndim = static_cast<int32_t>(dlpack_.ndim()),
                     .dtype = dlpack_.dtype(),
                     .shape = const_cast<int64_t*>(dlpack_.shape_ptr()),
                     .strides = const_cast<int64_t*>(dlpack_.stride_ptr())});
}

bool BorrowedArray::TakeLayout(const nb::dlpack::dltensor& tensor) {
  const std::optional<DType> dtype = FindDType(tensor.dtype.code, tensor.dtype.bits);
  if (!dtype || tensor.dtype.lanes != 1 || tensor.device.device_type != nb::device::cpu::value)
    return false;
  shape_.assign(tensor.shape, tensor.shape + tensor.ndim);
  if (tensor.data == nullptr && !std::ranges::contains(shape_, 0)) return false;
  dtype_ = *dtype;
  data_ = static_cast<const std::byte*>(tensor.data) + tensor.byte_offset;
  strides_.assign(tensor.strides, tensor.strides + tensor.ndim);
  for (int64_t& stride : strides_) stride *= ElementBytes(dtype_);
  return true;
}

bool BorrowedArray::TakeTorch(nb::handle tensor) {
  try {
    // A lazily negated or conjugated view exports the numbers from before that step.
    if (nb::cast<bool>(known.is_neg(tensor))) return false;
    if (known.exchange == nullptr)
      return TakeDLPack(known.to_dlpack(tensor)) && dtype_ != DType::kC64;
    ManagedTensor* managed = nullptr;
    if (known.exchange->export_tensor(tensor.ptr(), &managed) != 0) nb::raise_python_error();
    managed_.reset(managed);
    return TakeLayout(managed->tensor) && dtype_ != DType::kC64;
  } catch (nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    return false;
  }
}

Status BorrowedArray::Convert(nb::handle array) {
  const nb::object arrays = nb::module_::import_("aggrex._arrays");
  if (!known.tensor && nb::cast<bool>(arrays.attr("is_torch")(array))) {
    const nb::object torch = nb::module_::import_("torch");
    known.to_dlpack = nb::object(torch.attr("to_dlpack")).release();
    known.is_neg = nb::object(torch.attr("Tensor").attr("is_neg")).release();
    known.exchange = ExchangeOf(torch.attr("Tensor"));
    known.tensor = nb::object(torch.attr("Tensor")).release();
  }
  const nb::object plain = arrays.attr("plain")(array);
  const nb::object readable = plain[0];
  const std::string name = nb::str(plain[1]).c_str();
  if (readable.type().is(Ndarray())) {
    for (int i = 0; i < kDTypeCount; ++i) {
      if (DTypeName(static_cast<DType>(i)) == name && TakeBuffer(readable)) {
        dtype_ = static_cast<DType>(i);
        return OkStatus();
      }
    }
  } else if (TakeDLPack(readable)) {
    return OkStatus();
  }
  return BadInput("cannot aggregate an array of ", name);
}

StatusOr<BorrowedArray> BorrowedArray::Of(nb::handle array) {
  BorrowedArray result;
  const nb::handle type = array.type();
  if (!(type.is(Ndarray()) && result.TakeBuffer(array)) &&
      !(type.is(known.tensor) && result.TakeTorch(array))) {
    AGGREX_TRY(result.Convert(array));
  }
  result.CheckDense();
  return result;
}

void BorrowedArray::CheckDense() {
  dense_ = reinterpret_cast<uintptr_t>(data_) % Width(dtype_) == 0;
  int64_t stride = ElementBytes(dtype_);
  for (size_t axis = shape_.size(); axis-- > 0; stride *= shape_[axis]) {
    dense_ &= shape_[axis] == 1 || strides_[axis] == stride;
  }
}

void BorrowedArray::Read(int64_t offset, size_t size, std::byte* out) const {
  if (size == 0) return;
  const int64_t width = Width(dtype_);
  if (dense_) {
    std::memcpy(out, data_ + offset * width, size * width);
    return;
  }
  Dimensions shape = shape_;
  Dimensions strides = strides_;
  if (dtype_ == DType::kC64 || shape.empty()) {
    shape.push_back(ElementBytes(dtype_) / width);
    strides.push_back(width);
  }
  Dimensions index(shape.size());
  const std::byte* from = data_;
  for (size_t axis = shape.size(); axis-- > 0; offset /= shape[axis]) {
    index[axis] = offset % shape[axis];
    from += index[axis] * strides[axis];
  }
  constexpr decltype(&GatherStrided<1>) kGathers[] = {GatherStrided<1>, GatherStrided<2>,
                                                      GatherStrided<4>, GatherStrided<8>};
  const auto gather = kGathers[std::countr_zero(Width(dtype_))];
  const size_t last = shape.size() - 1;
  while (true) {
    const size_t count = std::min<size_t>(size, shape[last] - index[last]);
    gather(from, strides[last], count, out);
    size -= count;
    if (size == 0) return;
    out += count * width;
    // To the start of the next row.
    size_t axis = last;
    do {
      from -= index[axis] * strides[axis];
      index[axis--] = 0;
    } while (index[axis] + 1 == shape[axis]);
    ++index[axis];
    from += strides[axis];
  }
}

nb::object NumpyView(const TensorType& type, nb::handle buffer, size_t offset) {
  // NumPy's character codes, in the order of DType.
  constexpr char kCharacters[kDTypeCount + 1] = "?BbHhIiLleHfdBBBBF";
  nb::list shape;
  for (const int64_t size : type.shape) shape.append(size);
  return Ndarray()(shape, nb::str(&kCharacters[static_cast<int>(type.dtype)], 1), buffer, offset);
}

}  // namespace aggrex::python
