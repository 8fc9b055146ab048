#include "python/native/array.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>
#include <string_view>

namespace aggrex::python {
namespace {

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
    if (letters.find(format[0]) != std::string_view::npos) return FindDType(code, bytes * 8);
  }
  return std::nullopt;
}

// The array types that are read without a call into Python code. Never released.
struct KnownTypes {
  nb::handle ndarray;
  nb::handle tensor;  // Null until a tensor has been seen.
  nb::handle to_dlpack;
  nb::handle is_neg;
} known;

template <size_t kBytes>
void Gather(const std::byte* from, int64_t stride, size_t count, std::byte* out) {
  for (size_t i = 0; i < count; ++i, from += stride) std::memcpy(out + i * kBytes, from, kBytes);
}

}  // namespace

void BorrowedArray::ReleaseBuffer::operator()(Py_buffer* buffer) const {
  PyBuffer_Release(buffer);
  delete buffer;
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
  const nb::dlpack::dtype type = dlpack_.dtype();
  const std::optional<DType> dtype = FindDType(type.code, type.bits);
  if (!dtype || type.lanes != 1 || dlpack_.device_type() != nb::device::cpu::value) return false;
  if (dlpack_.data() == nullptr && dlpack_.size() != 0) return false;
  dtype_ = *dtype;
  data_ = static_cast<const std::byte*>(dlpack_.data());
  shape_.assign(dlpack_.shape_ptr(), dlpack_.shape_ptr() + dlpack_.ndim());
  strides_.assign(dlpack_.stride_ptr(), dlpack_.stride_ptr() + dlpack_.ndim());
  for (int64_t& stride : strides_) stride *= ElementBytes(dtype_);
  return true;
}

bool BorrowedArray::TakeTorch(nb::handle tensor) {
  try {
    // A lazily negated or conjugated view exports the numbers from before that step.
    return !nb::cast<bool>(known.is_neg(tensor)) && TakeDLPack(known.to_dlpack(tensor)) &&
           dtype_ != DType::kC64;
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
    known.tensor = nb::object(torch.attr("Tensor")).release();
  }
  const nb::object plain = arrays.attr("plain")(array);
  const nb::object readable = plain[0];
  const std::string name = nb::str(plain[1]).c_str();
  if (readable.type().is(known.ndarray)) {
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
  if (!known.ndarray) {
    known.ndarray = nb::object(nb::module_::import_("numpy").attr("ndarray")).release();
  }
  BorrowedArray result;
  const nb::handle type = array.type();
  if (!(type.is(known.ndarray) && result.TakeBuffer(array)) &&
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
  constexpr decltype(&Gather<1>) kGathers[] = {Gather<1>, Gather<2>, Gather<4>, Gather<8>};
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

nb::object NumpyView(const TensorType& type, std::byte* data, nb::handle owner) {
  Code code = kCodes[static_cast<int>(type.dtype)];
  if (code == kBFloat || code >= kE4M3) code = kUInt;
  const nb::dlpack::dtype dtype{code, static_cast<uint8_t>(ElementBytes(type.dtype) * 8), 1};
  const absl::InlinedVector<size_t, 4> shape(type.shape.begin(), type.shape.end());
  return nb::ndarray<nb::numpy>(data, shape.size(), shape.data(), owner, nullptr, dtype).cast();
}

}  // namespace aggrex::python
