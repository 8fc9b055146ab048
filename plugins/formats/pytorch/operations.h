// Cuts a pickle into its operations.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/status.h"

namespace aggrex::pytorch {

inline constexpr size_t kMaxPickleObjects = 10'000'000;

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

struct Operation {
  Opcode opcode = kStop;
  int64_t number = 0;     // For kBinFloat, its bits.
  std::string_view text;  // Or bytes. For kGlobal, the module.
  std::string_view name;  // For kGlobal.
};

class Operations {
 public:
  explicit Operations(std::string_view bytes) : rest_(bytes) {}

  // An unknown opcode has no argument. Where the bytes run out, this gives kStop.
  Operation Next();
  bool cut_short() const { return cut_short_; }

 private:
  std::string_view Take(size_t size);
  std::string_view Line();
  int64_t Number(size_t size);

  std::string_view rest_;
  bool cut_short_ = false;
};

// BadInput past kMaxPickleObjects. It counts them without making any.
Status CheckPickleSize(std::string_view bytes);

}  // namespace aggrex::pytorch
