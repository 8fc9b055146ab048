// Reads a Python pickle as inert data. Nothing is imported or called: a call is only recorded.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string_view>
#include <vector>

#include "core/status.h"

namespace aggrex::pytorch {

inline constexpr size_t kMaxPickleObjects = 10'000'000;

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

// The operations, with the names that Python's pickletools gives them.
enum Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kPop = '0',
  kPopMark = '1',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kNewObj = 0x81,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8A,
  kLong4 = 0x8B,
  kShortBinUnicode = 0x8C,
  kEmptySet = 0x8F,
  kAddItems = 0x90,
  kFrozenSet = 0x91,
  kNewObjEx = 0x92,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
  kByteArray8 = 0x96,
};

}  // namespace aggrex::pytorch
