#include "core/client.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <mutex>
#include <utility>

#include "core/bytes.h"
#include "core/team.h"
#include "kernels/convert.h"

namespace aggrex {
namespace {

// Times the largest weight, this stays within what the binned sum takes.
constexpr double kMaxScale = 0x1p160;

thread_local std::vector<Client>* new_clients = nullptr;

// The fixed part of a client's news, and that of each side value.
struct Flags {
  int32_t verdict_block;
  int32_t non_finite;
};
struct Noted {
  Side::Combine combine = Side::kSum;
  Tally tally;
};

template <typename T>
std::string RawBytes(const T& value) {
  return std::string(AsText(std::as_bytes(std::span(&value, 1))));
}

template <typename T>
T FromBytes(std::string_view bytes) {
  T value;
  bytes.copy(reinterpret_cast<char*>(&value), sizeof(T));
  return value;
}

template <typename T>
T& Slot(std::vector<T>& slots, size_t slot) {
  if (slots.size() <= slot) slots.resize(slot + 1);
  return slots[slot];
}

View Zeros(const Block& block) {
  alignas(64) static int64_t zeros[kBlockSize];
  return {WorkingType(block.dtype), zeros, block.size};
}

bool Suits(View view, const Block& block) {
  if (view.size != block.size) return view.size == 0 && view.data == nullptr;
  if (!block.is_float()) {
    return view.scale == 1 && (view.dtype == block.dtype || view.dtype == DType::kI64);
  }
  if (!(std::abs(view.scale) < kMaxScale)) return false;
  if (block.dtype == DType::kF64) return view.dtype == DType::kF64;
  return view.dtype == DType::kF32 || view.dtype == DType::kF16 || view.dtype == DType::kBF16;
}

class FunctionValue final : public Value {
 public:
  explicit FunctionValue(std::function<StatusOr<View>(const Block&, Arena&)> read)
      : read_(std::move(read)) {}
  StatusOr<View> Read(const Block& block, Arena& scratch) const override {
    return read_(block, scratch);
  }

 private:
  std::function<StatusOr<View>(const Block&, Arena&)> read_;
};

template <typename T>
std::span<const T> ReadAs(const Client& client, const Block& block, Arena& scratch, DType dtype,
                          bool (*convert)(View, T*)) {
  const View view = client.Read(block, scratch);
  const std::span<const T> zeros(Zeros(block).as<T>(), view.size);
  if (view.dtype == dtype && view.scale == 1) {
    return client.CheckFinite(block, view) ? std::span(view.as<T>(), view.size) : zeros;
  }
  const std::span<T> out = scratch.Allocate<T>(view.size);
  if (convert(view, out.data())) return out;
  if (client.CheckFinite(block, view)) {
    const size_t at = kernels::FindNonFinite({dtype, out.data(), out.size()});
    client.Reject(BadInput(block.TensorAt(at), " is too large for ", DTypeName(dtype)),
                  block.index);
  }
  return zeros;
}

}  // namespace

ValuePtr MakeValue(std::function<StatusOr<View>(const Block&, Arena&)> read) {
  return std::make_shared<FunctionValue>(std::move(read));
}

void Tally::Add(Side::Combine combine, double value) {
  empty_ = false;
  if (combine == Side::kSum) {
    sum_.Add(value);
  } else if (!extreme_ || (combine == Side::kMin ? value < *extreme_ : value > *extreme_)) {
    extreme_ = value + 0.0;  // Both zeros count alike, whichever comes first.
  }
}

void Tally::Merge(Side::Combine combine, const Tally& other) {
  empty_ &= other.empty_;
  sum_.Merge(other.sum_);
  if (other.extreme_) Add(combine, *other.extreme_);
}

struct Client::Notes {
  std::atomic<bool> rejected = false;
  std::atomic<bool> non_finite = false;
  std::mutex mutex;
  Status verdict;
  int verdict_block = 0;
  std::vector<Tally> sides;
  std::optional<std::vector<Noted>> news;  // Kept once it has been asked for.
};

Client::Client(std::string id, double weight, ValuePtr value)
    : id_(std::move(id)),
      weight_(weight),
      value_(std::move(value)),
      notes_(std::make_shared<Notes>()) {
  if (new_clients != nullptr) new_clients->push_back(*this);
}

std::vector<Client>* Client::ListNewIn(std::vector<Client>* list) {
  return std::exchange(new_clients, list);
}

Client Client::Detached() const {
  Client copy = *this;
  copy.notes_ = std::make_shared<Notes>();
  const std::lock_guard lock(notes_->mutex);
  copy.notes_->sides = notes_->sides;
  if (new_clients != nullptr) new_clients->push_back(copy);
  return copy;
}

void Client::set_value(ValuePtr value) {
  value_ = std::move(value);
  norms.reset();
}

void Client::Scale(double factor) {
  value_ = MakeValue([inner = value_, factor](const Block& block, Arena& scratch) {
    StatusOr<View> view = inner->Read(block, scratch);
    if (!view.ok() || !block.is_float() || view->size == 0) return view;
    view->scale *= factor;
    // Zero times NaN would not be zero.
    return factor == 0 ? StatusOr<View>(Zeros(block)) : view;
  });
  if (!norms) return;
  const double by = std::abs(factor);
  norms = by == 0 ? Norms() : Norms{norms->l1 * by, norms->l2 * by, norms->linf * by};
}

View Client::Read(const Block& block, Arena& scratch) const {
  const StatusOr<View> view = value_->Read(block, scratch);
  if (view.ok() && Suits(*view, block)) return *view;
  Reject(view.ok() ? BadInput(block.TensorAt(0), " came with a wrong size, dtype or scale")
                   : view.status(),
         block.index);
  return Zeros(block);
}

std::span<const float> Client::ReadFloats(const Block& block, Arena& scratch) const {
  return ReadAs<float>(*this, block, scratch, DType::kF32, kernels::ToFloat);
}

std::span<const double> Client::ReadDoubles(const Block& block, Arena& scratch) const {
  return ReadAs<double>(*this, block, scratch, DType::kF64, kernels::ToDouble);
}

std::span<const Int128> Client::ReadIntegers(const Block& block, Arena& scratch) const {
  const View view = Read(block, scratch);
  const std::span<Int128> out = scratch.Allocate<Int128>(view.size);
  kernels::ToInt128(view, out.data());
  return out;
}

bool Client::CheckFinite(const Block& block, View view) const {
  const size_t at = kernels::FindNonFinite(view);
  if (at == view.size) return true;
  double value = 0;
  kernels::ToDouble(view.Slice(at, 1), &value);
  NoteNonFinite();
  Reject(BadInput(block.TensorAt(at), " is not finite: it holds ",
                  std::isnan(value) ? "NaN" : "an infinity"),
         block.index);
  return false;
}

void Client::Reject(const Status& cause, int block) const {
  const std::lock_guard lock(notes_->mutex);
  // What fails the round outranks what only makes the client bad.
  if (notes_->verdict.ok() || std::pair(IsBadInput(cause), block) <
                                  std::pair(IsBadInput(notes_->verdict), notes_->verdict_block)) {
    notes_->verdict = cause;
    notes_->verdict_block = block;
  }
  notes_->rejected = true;
}

Status Client::verdict() const {
  const std::lock_guard lock(notes_->mutex);
  return notes_->verdict;
}

bool Client::rejected() const { return notes_->rejected; }
void Client::NoteNonFinite() const { notes_->non_finite = true; }
bool Client::non_finite() const { return notes_->non_finite; }

void Client::Note(Side side, double value) const {
  if (!std::isfinite(value)) {
    Reject(BadInput("its values are too large to measure"), INT32_MAX);
    return;
  }
  const std::lock_guard lock(notes_->mutex);
  Slot(notes_->sides, side.slot).Add(side.combine, value);
  if (!notes_->news) return;
  Noted& noted = Slot(*notes_->news, side.slot);
  noted.combine = side.combine;
  noted.tally.Add(side.combine, value);
}

std::string Client::TakeNews() const {
  const std::lock_guard lock(notes_->mutex);
  const auto news =
      std::exchange(notes_->news, std::vector<Noted>()).value_or(std::vector<Noted>());
  if (news.empty() && !rejected() && !non_finite()) return "";
  std::vector<std::string> items = {RawBytes(Flags{notes_->verdict_block, non_finite()}),
                                    PackStatus(notes_->verdict)};
  for (const Noted& noted : news) items.push_back(RawBytes(noted));
  return Pack(items);
}

void Client::MergeNews(std::string_view news) const {
  if (news.empty()) return;
  const std::vector<std::string_view> items = Unpack(news);
  const auto flags = FromBytes<Flags>(items[0]);
  if (flags.non_finite != 0) NoteNonFinite();
  if (!items[1].empty()) Reject(UnpackStatus(items[1]), flags.verdict_block);
  const std::lock_guard lock(notes_->mutex);
  for (size_t slot = 0; slot + 2 < items.size(); ++slot) {
    const auto noted = FromBytes<Noted>(items[slot + 2]);
    Slot(notes_->sides, slot).Merge(noted.combine, noted.tally);
  }
}

std::optional<double> Client::side(int slot) const {
  const std::lock_guard lock(notes_->mutex);
  if (slot >= notes_->sides.size() || notes_->sides[slot].empty()) return std::nullopt;
  return notes_->sides[slot].value();
}

}  // namespace aggrex
