#include "plugins/formats/pytorch/operations.h"

#include <bit>
#include <cstring>

namespace aggrex::pytorch {
namespace {

size_t ObjectsMadeBy(Opcode opcode) {
  switch (opcode) {
    case kGlobal:
      return 3;
    case kAddItems:
    case kAppend:
    case kAppends:
    case kBinGet:
    case kBinPut:
    case kBuild:
    case kFrame:
    case kLongBinGet:
    case kLongBinPut:
    case kMark:
    case kMemoize:
    case kPop:
    case kPopMark:
    case kProto:
    case kSetItem:
    case kSetItems:
      return 0;
    default:
      return 1;
  }
}

}  // namespace

inline std::string_view Operations::Take(size_t size) {
  cut_short_ |= size > rest_.size();
  const std::string_view taken = rest_.substr(0, size);
  rest_.remove_prefix(taken.size());
  return taken;
}

std::string_view Operations::Line() {
  const std::string_view line = Take(rest_.find('\n'));
  Take(1);
  return line;
}

inline int64_t Operations::Number(size_t size) {
  int64_t number = 0;
  if (const std::string_view bytes = Take(size); bytes.size() == size) {
    std::memcpy(&number, bytes.data(), size);
  }
  return number;
}

Operation Operations::Next() {
  Operation next{static_cast<Opcode>(Number(1))};
  switch (next.opcode) {
    case kBinGet:
    case kBinInt1:
    case kBinPut:
    case kProto:
      next.number = Number(1);
      break;
    case kBinInt2:
      next.number = Number(2);
      break;
    case kBinInt:
      next.number = static_cast<int32_t>(Number(4));
      break;
    case kLongBinGet:
    case kLongBinPut:
      next.number = Number(4);
      break;
    case kBinFloat:
    case kFrame:
      next.number = next.opcode == kFrame ? Number(8) : std::byteswap(Number(8));
      break;
    case kLong1:
    case kShortBinBytes:
    case kShortBinUnicode:
      next.text = Take(Number(1));
      break;
    case kBinBytes:
    case kBinUnicode:
    case kLong4:
      next.text = Take(Number(4));
      break;
    case kByteArray8:
      next.text = Take(Number(8));
      break;
    case kGlobal:
      next.text = Line();
      next.name = Line();
      break;
    default:
      break;
  }
  return cut_short_ ? Operation() : next;
}

Status CheckPickleSize(std::string_view bytes) {
  if (bytes.size() <= kMaxPickleObjects) return OkStatus();  // Each takes a byte at least.
  Operations operations(bytes);
  size_t objects = 0, steps = 0;
  for (Opcode opcode; (opcode = operations.Next().opcode) != kStop;) {
    objects += ObjectsMadeBy(opcode);
    // An object takes at most a step to make it, one to remember it and one to store it.
    if (objects > kMaxPickleObjects || ++steps > 3 * kMaxPickleObjects) {
      return BadInput("its pickle is past the limit of ", kMaxPickleObjects, " objects");
    }
  }
  return OkStatus();
}

}  // namespace aggrex::pytorch
