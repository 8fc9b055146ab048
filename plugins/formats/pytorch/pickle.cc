#include "plugins/formats/pytorch/pickle.h"

#include <algorithm>

#include "plugins/formats/pytorch/operations.h"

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

// A step that runs out of stack sets `broken_` and goes on with harmless values.
class Pickle::Machine {
 public:
  explicit Machine(std::deque<Object>& objects) : objects_(objects) {}

  StatusOr<const Object*> Run(Operations operations) {
    while (!broken_) {
      const Operation step = operations.Next();
      if (step.opcode == kStop) {
        if (operations.cut_short() || stack_.empty()) break;
        return stack_.back();
      }
      if (!PushValue(step) && !Compose(step) && !Arrange(step)) {
        return BadInput("its pickle has the operation 0x", absl::Hex(static_cast<int>(step.opcode)),
                        ", which torch.save does not write");
      }
    }
    return BadInput("its pickle is cut short or damaged");
  }

 private:
  bool PushValue(const Operation& step) {
    switch (step.opcode) {
      case kNone:
      case kNewTrue:
      case kNewFalse:
      case kEmptySet:
      case kShortBinBytes:
      case kBinBytes:
      case kByteArray8:
        return Push({});
      case kBinInt:
      case kBinInt1:
      case kBinInt2:
        return Push({Object::kInteger, step.number});
      case kLong1:
      case kLong4:
        return PushLong(step.text);
      case kBinFloat:
        return Push({Object::kFloat, step.number});
      case kShortBinUnicode:
      case kBinUnicode:
        return PushText(step.text);
      case kEmptyTuple:
      case kEmptyList:
        return Push({Object::kList});
      case kEmptyDict:
        return Push({Object::kDict});
      default:
        return false;
    }
  }

  bool Compose(const Operation& step) {
    switch (step.opcode) {
      case kTuple:
        return Wrap(Object::kList, SinceMark());
      case kTuple1:
      case kTuple2:
      case kTuple3:
        return Wrap(Object::kList, step.opcode - kTuple1 + 1);
      case kFrozenSet:
        return Wrap(Object::kOther, SinceMark());
      case kGlobal:
        PushText(step.text);
        PushText(step.name);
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

  bool Arrange(const Operation& step) {
    switch (step.opcode) {
      case kProto:
      case kFrame:
        return true;
      case kMark:
        marks_.push_back(stack_.size());
        return true;
      case kPop:
      case kPopMark:
        Pop(step.opcode == kPop ? 1 : SinceMark());
        return true;
      case kBinPut:
      case kLongBinPut:
      case kMemoize: {
        // Python counts from 0, and other writers from 1.
        const size_t slot = step.opcode == kMemoize ? memo_.size() : step.number;
        if (slot > memo_.size() + 1) return Break();
        if (slot >= memo_.size()) memo_.resize(slot + 1, &Top());
        memo_[slot] = &Top();
        return true;
      }
      case kBinGet:
      case kLongBinGet: {
        const size_t slot = step.number;
        if (slot >= memo_.size()) return Break();
        stack_.push_back(memo_[slot]);
        return true;
      }
      default:
        return false;
    }
  }

  bool Break() { return broken_ = true; }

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
  bool PushLong(std::string_view bytes) {
    if (bytes.size() > sizeof(int64_t)) return Push({});
    int64_t number = !bytes.empty() && static_cast<int8_t>(bytes.back()) < 0 ? -1 : 0;
    bytes.copy(reinterpret_cast<char*>(&number), bytes.size());
    return Push({Object::kInteger, number});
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

  std::deque<Object>& objects_;
  std::vector<Object*> stack_, memo_;
  std::vector<size_t> marks_;
  bool broken_ = false;
};

StatusOr<Pickle> Pickle::Parse(std::string_view bytes) {
  AGGREX_TRY(CheckPickleSize(bytes));
  Pickle pickle;
  AGGREX_ASSIGN(pickle.root_, Machine(pickle.objects_).Run(Operations(bytes)));
  return pickle;
}

}  // namespace aggrex::pytorch
