// What the files of the extension module aggrex._native share.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "core/bytes.h"
#include "core/registry.h"
#include "nanobind/nanobind.h"

namespace aggrex::python {

namespace nb = nanobind;

// A file offers its classes and functions with `const bool kNameBound = AddBinder(...)`.
bool AddBinder(void (*bind)(nb::module_&));

// The process's one registry. Needs the GIL.
Registry& Plugins();

// Raises the exception of aggrex._errors that goes with an error's code. Needs the GIL.
void Unwrap(const Status& status);
template <typename T>
T Unwrap(StatusOr<T> result) {
  Unwrap(result.status());
  return *std::move(result);
}

// Runs `work`, which gives a Status or a StatusOr, without the GIL, and unwraps what it gives.
template <typename Work>
auto WithoutGil(Work work) {
  auto result = [&] {
    nb::gil_scoped_release released;
    return work();
  }();
  return Unwrap(std::move(result));
}

// For RoundOptions::progress: ends the work with the exception of a Python signal handler, such as
// KeyboardInterrupt, which the WithoutGil around it then raises.
Status CheckSignals(size_t done, size_t total);

// Text that may quote a file's bytes, and so need not be UTF-8.
nb::str Text(std::string_view text);
// A path is a str or an os.PathLike.
bool IsPath(nb::handle source);
std::string PathOf(nb::handle path);

inline nb::bytes ToBytes(std::string_view bytes) { return nb::bytes(bytes.data(), bytes.size()); }
// Reads a bytes object in place, from any thread, and keeps it alive.
ByteSourcePtr FromBytes(nb::bytes bytes);

// Shares an object that holds Python references with threads that do not hold the GIL.
template <typename T>
std::shared_ptr<T> Share(std::unique_ptr<T> object) {
  return {object.release(), [](T* held) {
            nb::gil_scoped_acquire gil;
            delete held;
          }};
}

}  // namespace aggrex::python
