#include <chrono>
#include <vector>

#include "core/bytes.h"
#include "python/native/binding.h"

namespace aggrex::python {
namespace {

// Taking the GIL may mean a wait for another Python thread, so it is not done for every task.
constexpr std::chrono::milliseconds kSignalInterval{50};

std::vector<void (*)(nb::module_&)>& Binders() {
  static std::vector<void (*)(nb::module_&)> binders;
  return binders;
}

}  // namespace

bool AddBinder(void (*bind)(nb::module_&)) {
  Binders().push_back(bind);
  return true;
}

Registry& Plugins() {
  // Never destroyed: daemon threads may be in a round while the process exits.
  static Registry* registry = nullptr;
  if (registry == nullptr) {
    const nb::object privatize = nb::module_::import_("aggrex._plugins").attr("private_folder");
    std::vector<std::string> folders;
    for (const std::string& folder : Registry::DefaultFolders()) {
      folders.push_back(PathOf(privatize(ToBytes(folder))));
    }
    // Another thread may have got here while that ran.
    if (registry == nullptr) registry = new Registry(folders);
  }
  return *registry;
}

void Unwrap(const Status& status) {
  if (PyErr_Occurred() != nullptr) nb::raise_python_error();  // From CheckSignals.
  if (status.ok()) return;
  const char* name = "RoundError";
  if (IsBadInput(status)) name = "InputError";
  if (IsBadUsage(status)) name = "UsageError";
  const nb::object type = nb::module_::import_("aggrex._errors").attr(name);
  PyErr_SetObject(type.ptr(), Text(status.message()).ptr());
  nb::raise_python_error();
}

Status CheckSignals(size_t /*done*/, size_t /*total*/) {
  // The executor's own threads are unknown to Python.
  if (PyGILState_GetThisThreadState() == nullptr) return OkStatus();
  thread_local std::chrono::steady_clock::time_point next;
  const auto now = std::chrono::steady_clock::now();
  if (now < next) return OkStatus();
  nb::gil_scoped_acquire gil;
  if (PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0)
    return absl::CancelledError("interrupted");
  next = now + kSignalInterval;
  return OkStatus();
}

nb::str Text(std::string_view text) {
  const auto size = static_cast<Py_ssize_t>(text.size());
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size goes with it.
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), size, "backslashreplace"));
}

bool IsPath(nb::handle source) {
  return PyUnicode_Check(source.ptr()) ||
         (!source.is_none() && !PyDict_Check(source.ptr()) && !PyList_Check(source.ptr()) &&
          nb::hasattr(source, "__fspath__"));
}

std::string PathOf(nb::handle path) {
  PyObject* encoded = nullptr;
  if (PyUnicode_FSConverter(path.ptr(), static_cast<void*>(&encoded)) == 0)
    nb::raise_python_error();
  return nb::steal<nb::bytes>(encoded).c_str();
}

ByteSourcePtr FromBytes(nb::bytes bytes) {
  const std::string_view view(bytes.c_str(), bytes.size());
  return BorrowBytes(view, Share(std::make_unique<nb::bytes>(std::move(bytes))));
}

}  // namespace aggrex::python

NB_MODULE(_native, module) {
  // The package's caches hold objects until the process ends.
  nanobind::set_leak_warnings(false);
  module.attr("version") = AGGREX_VERSION;
  for (const auto bind : aggrex::python::Binders()) bind(module);
}
