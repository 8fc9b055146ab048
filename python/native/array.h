// One array of the caller's, read in place whatever its strides.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/container/inlined_vector.h"
#include "core/type.h"
#include "nanobind/ndarray.h"
#include "python/native/binding.h"

namespace aggrex::python {

using Dimensions = absl::InlinedVector<int64_t, 4>;

struct ManagedTensor;

// Keeps the array alive. Made and destroyed under the GIL; read without it.
class BorrowedArray {
 public:
  // BadInput, with the cause, for what is not an array of numbers.
  static StatusOr<BorrowedArray> Of(nb::handle array);

  DType dtype() const { return dtype_; }
  const Dimensions& shape() const { return shape_; }
  // Null unless it is row-major and aligned.
  const std::byte* dense() const { return dense_ ? data_ : nullptr; }
  // Writes `size` scalars, from the row-major position `offset` on.
  void Read(int64_t offset, size_t size, std::byte* out) const;

 private:
  struct ReleaseBuffer {
    void operator()(Py_buffer* buffer) const;
  };
  struct ReleaseManaged {
    void operator()(ManagedTensor* managed) const;
  };
  // Each is false if the array needs converting first.
  bool TakeBuffer(nb::handle array);
  bool TakeDLPack(nb::handle array);
  bool TakeLayout(const nb::dlpack::dltensor& tensor);
  bool TakeTorch(nb::handle tensor);
  Status Convert(nb::handle array);
  void CheckDense();

  DType dtype_ = DType::kF32;
  const std::byte* data_ = nullptr;
  Dimensions shape_;
  Dimensions strides_;  // In bytes.
  bool dense_ = false;
  std::unique_ptr<Py_buffer, ReleaseBuffer> buffer_;
  std::unique_ptr<ManagedTensor, ReleaseManaged> managed_;
  nb::ndarray<nb::ro> dlpack_;
};

// A NumPy array over the bytes of `buffer` from `offset` on. Types that NumPy lacks, such as
// bfloat16, come as unsigned integers of their width.
nb::object NumpyView(const TensorType& type, nb::handle buffer, size_t offset);

}  // namespace aggrex::python
