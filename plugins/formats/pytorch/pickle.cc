#include "plugins/formats/pytorch/pickle.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace aggrex::pytorch {

const Object& Object::operator[](size_t index) const {
  static const Object kMissing;
  return index < items.size() ? *items[index] : kMissing;
}

const Object* Object::Find(std::string_view key) const {
  for (size_t i = 0; kind == kDict && i < items.size(); i += 2) {
    if (items[i]->kind == kText && items[i]->text == key) return items[i + 1];
  }
  return nullptr;
}

// A step that runs out of bytes or of stack sets `broken_` and goes on with harmless values.
class Pickle::Machine {
 public:
  Machine(std::string_view bytes, std::deque<Object>& objects) : rest_(bytes), objects_(objects) {}

  StatusOr<const Object*> Run() {
    for (size_t steps = 0; !broken_; ++steps) {
      // An object takes at most a step to make it, one to remember it and one to store it.
      if (objects_.size() > kMaxPickleObjects || steps > 3 * kMaxPickleObjects) {
        return BadInput("its pickle is past the limit of ", kMaxPickleObjects, " objects");
      }
      const auto opcode = static_cast<Opcode>(Number(1));
      if (opcode == kStop && !stack_.empty()) return stack_.back();
      if (!Step(opcode) && !broken_) {
        return BadInput("its pickle has the operation 0x", absl::Hex(static_cast<int>(opcode)),
                        ", which torch.save does not write");
      }
    }
    return BadInput("its pickle is cut short or damaged");
  }

 private:
  bool Step(Opcode opcode) { return PushValue(opcode) || Compose(opcode) || Arrange(opcode); }

  bool PushValue(Opcode opcode) {
    switch (opcode) {
      case kNone:
      case kNewTrue:
      case kNewFalse:
      case kEmptySet:
        return Push({});
      case kBinInt:
        return Push({Object::kInteger, static_cast<int32_t>(Number(4))});
      case kBinInt1:
        return Push({Object::kInteger, Number(1)});
      case kBinInt2:
        return Push({Object::kInteger, Number(2)});
      case kLong1:
        return PushLong(Number(1));
      case kLong4:
        return PushLong(Number(4));
      case kBinFloat:
        return Push({Object::kFloat, std::byteswap(Number(8))});
      case kShortBinUnicode:
        return PushText(Take(Number(1)));
      case kBinUnicode:
        return PushText(Take(Number(4)));
      case kShortBinBytes:
      case kBinBytes:
      case kByteArray8:
        Take(Number(opcode == kShortBinBytes ? 1 : opcode == kBinBytes ? 4 : 8));
        return Push({});
      case kEmptyTuple:
      case kEmptyList:
        return Push({Object::kList});
      case kEmptyDict:
        return Push({Object::kDict});
      default:
        return false;
    }
  }

  bool Compose(Opcode opcode) {
    switch (opcode) {
      case kTuple:
        return Wrap(Object::kList, SinceMark());
      case kTuple1:
      case kTuple2:
      case kTuple3:
        return Wrap(Object::kList, opcode - kTuple1 + 1);
      case kFrozenSet:
        return Wrap(Object::kOther, SinceMark());
      case kGlobal:
        PushText(Line());
        PushText(Line());
        [[fallthrough]];
      case kStackGlobal:
        return Wrap(Object::kGlobal, 2);
      case kBinPersId:
        return Wrap(Object::kPersistent, 1);
      case kNewObjEx:
        Pop(1);
        [[fallthrough]];
      case kNewObj:
      case kReduce:
        Wrap(Object::kCall, 2);
        if (Top()[0].IsGlobal("collections", "OrderedDict")) Top() = {Object::kDict};
        return true;
      case kBuild:
        return Extend(Object::kCall, 1);
      case kAppend:
        return Extend(Object::kList, 1);
      case kAppends:
      case kAddItems:
        return Extend(Object::kList, SinceMark());
      case kSetItem:
        return Extend(Object::kDict, 2);
      case kSetItems:
        return Extend(Object::kDict, SinceMark());
      default:
        return false;
    }
  }

  bool Arrange(Opcode opcode) {
    switch (opcode) {
      case kProto:
      case kFrame:
        Take(opcode == kProto ? 1 : 8);
        return true;
      case kMark:
        marks_.push_back(stack_.size());
        return true;
      case kPop:
      case kPopMark:
        Pop(opcode == kPop ? 1 : SinceMark());
        return true;
      case kBinPut:
      case kLongBinPut:
      case kMemoize: {
        // Python counts from 0, and other writers from 1.
        const size_t slot = opcode == kMemoize ? memo_.size() : Number(opcode == kBinPut ? 1 : 4);
        if (slot > memo_.size() + 1) return Break();
        if (slot >= memo_.size()) memo_.resize(slot + 1, &Top());
        memo_[slot] = &Top();
        return true;
      }
      case kBinGet:
      case kLongBinGet: {
        const size_t slot = Number(opcode == kBinGet ? 1 : 4);
        if (slot >= memo_.size()) return Break();
        stack_.push_back(memo_[slot]);
        return true;
      }
      default:
        return false;
    }
  }

  bool Break() { return broken_ = true; }

  std::string_view Take(size_t size) {
    if (size > rest_.size()) Break();
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  std::string_view Line() {
    const std::string_view line = Take(rest_.find('\n'));
    Take(1);
    return line;
  }
  int64_t Number(size_t size) {
    int64_t number = 0;
    const std::string_view bytes = Take(size);
    std::memcpy(&number, bytes.data(), bytes.size());
    return number;
  }

  Object& Top() {
    if (stack_.empty() && Break()) Push({});
    return *stack_.back();
  }
  size_t SinceMark() {
    if (marks_.empty() && Break()) return 0;
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }
  std::vector<Object*> Pop(size_t count) {
    if (count > stack_.size() && Break()) return {};
    std::vector<Object*> popped(stack_.end() - count, stack_.end());
    stack_.resize(stack_.size() - count);
    return popped;
  }

  bool Push(Object object) {
    stack_.push_back(&objects_.emplace_back(std::move(object)));
    return true;
  }
  bool PushText(std::string_view text) { return Push({.kind = Object::kText, .text = text}); }
  bool PushLong(size_t size) {
    if (size == 0) return Push({Object::kInteger});
    if (size > 8) {
      Take(size);
      return Push({});
    }
    const int unused = 64 - 8 * size;
    return Push({Object::kInteger, Number(size) << unused >> unused});
  }
  bool Wrap(Object::Kind kind, size_t count) { return Push({.kind = kind, .items = Pop(count)}); }

  // Adds items to the object below them, if that is a `kind`.
  bool Extend(Object::Kind kind, size_t count) {
    if (kind == Object::kDict && count % 2 != 0) return Break();
    const std::vector<Object*> items = Pop(count);
    Object& target = Top();
    // What takes keys is a subclass of dict.
    if (kind == Object::kDict && target.kind == Object::kCall) target = {Object::kDict};
    if (target.kind == kind) target.items.append_range(items);
    return true;
  }

  std::string_view rest_;
  std::deque<Object>& objects_;
  std::vector<Object*> stack_, memo_;
  std::vector<size_t> marks_;
  bool broken_ = false;
};

StatusOr<Pickle> Pickle::Parse(std::string_view bytes) {
  Pickle pickle;
  AGGREX_ASSIGN(pickle.root_, Machine(bytes, pickle.objects_).Run());
  return pickle;
}

}  // namespace aggrex::pytorch
