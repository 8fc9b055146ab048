// Reads a Python pickle as inert data. Nothing is imported or called: a call is only recorded.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string_view>
#include <vector>

#include "core/status.h"

namespace aggrex::pytorch {

// Objects may be shared, and may contain themselves.
struct Object {
  enum Kind : uint8_t {
    kOther,  // None, a bool, bytes, a set or a huge integer.
    kInteger,
    kFloat,
    kText,
    kList,        // Or a tuple.
    kDict,        // Items: key, value, key, value...
    kGlobal,      // Items: the module's name and the name within it.
    kCall,        // Items: what is called, a list of arguments and, if it was given one, a state.
    kPersistent,  // Items: the id of something that is stored outside the pickle.
  };

  // Safe on any object: an item that is missing is kOther.
  const Object& operator[](size_t index) const;
  // For a dict: the value under a key that is text, or null.
  const Object* Find(std::string_view key) const;
  bool IsGlobal(std::string_view module, std::string_view name) const {
    return kind == kGlobal && (*this)[0].text == module && (*this)[1].text == name;
  }

  Kind kind = kOther;
  int64_t integer = 0;  // For kFloat, its bits.
  std::string_view text;
  std::vector<Object*> items;
};

class Pickle {
 public:
  // Takes the binary protocols, 2 to 5. Text points into `bytes`. Errors are BadInput.
  static StatusOr<Pickle> Parse(std::string_view bytes);
  const Object& root() const { return *root_; }

  Pickle(Pickle&&) noexcept = default;

 private:
  class Machine;
  Pickle() = default;

  std::deque<Object> objects_;
  const Object* root_ = nullptr;
};

}  // namespace aggrex::pytorch
