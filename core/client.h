// One client's contribution as stages see it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/arena.h"
#include "core/block.h"
#include "core/record.h"
#include "core/status.h"
#include "kernels/binned_sum.h"

namespace aggrex {

// A source of blocks, evaluated on demand. A stage changes a value by wrapping it, so nothing is
// copied whole. A message is a value too, whose coded blocks are kU8 views of any size.
class Value {
 public:
  virtual ~Value() = default;
  // Thread-safe, and the same each time. The view may point into `scratch`.
  virtual StatusOr<View> Read(const Block& block, Arena& scratch) const = 0;
};
using ValuePtr = std::shared_ptr<const Value>;

// The value whose blocks `read` gives.
ValuePtr MakeValue(std::function<StatusOr<View>(const Block&, Arena&)> read);

// A number that each client reports beside its value, such as whether it was clipped.
struct Side {
  enum Combine : uint8_t { kSum, kMin, kMax };
  int slot = -1;
  Combine combine = kSum;
  // A message that claims a value outside this range is bad.
  double lower = -1e150;
  double upper = 1e150;
};

// Combines the reports of one side value, with the same bits in any order.
class Tally {
 public:
  void Add(Side::Combine combine, double value);
  void Merge(Side::Combine combine, const Tally& other);
  // Zero if nothing was added.
  double value() const { return extreme_ ? *extreme_ : sum_.value(); }
  bool empty() const { return empty_; }

 private:
  kernels::ScalarSum sum_;
  std::optional<double> extreme_;
  bool empty_ = true;
};

// Of all float tensors together. All three are infinite for a value that is not finite.
struct Norms {
  double l1 = 0;
  double l2 = 0;
  double linf = 0;
};

// Copies of a client share its verdict and side values. Const methods are thread-safe.
class Client {
 public:
  Client(std::string id, double weight, ValuePtr value);

  const std::string& id() const { return id_; }
  double weight() const { return weight_; }
  const ValuePtr& value() const { return value_; }
  void set_weight(double weight) { weight_ = weight; }
  void set_value(ValuePtr value);
  // Multiplies the float blocks, at no cost: the factor rides in View::scale.
  void Scale(double factor);

  // The reads below cannot fail: a block that is unreadable or malformed rejects the client and
  // reads as zeros. The engine looks at the verdicts after each step.

  // The block as stored, which may hold NaNs. Float blocks come as kF64 exactly where the block's
  // dtype is; integer blocks in their dtype or as kI64. The view is empty where the client holds
  // none of these tensors, which only stages with Traits::takes_partial_clients see.
  View Read(const Block& block, Arena& scratch) const;
  // A float block with its scale applied. One that is not finite rejects the client.
  std::span<const float> ReadFloats(const Block& block, Arena& scratch) const;
  std::span<const double> ReadDoubles(const Block& block, Arena& scratch) const;
  std::span<const Int128> ReadIntegers(const Block& block, Arena& scratch) const;
  // Rejects the client, naming the tensor, if `view` of `block` holds a NaN or an infinity.
  bool CheckFinite(const Block& block, View view) const;

  // BadInput makes the client bad; any other error fails the round. Of several causes, the one
  // with the lowest `block` is kept, so the message does not depend on threads.
  void Reject(const Status& cause, int block = -1) const;
  Status verdict() const;
  bool rejected() const;

  // Tells the engine of non-finite values, which may be infinities that all clients share.
  void NoteNonFinite() const;
  bool non_finite() const;

  // Combines `value`, which is finite, into this client's side value.
  void Note(Side side, double value) const;
  // Empty if nothing was noted.
  std::optional<double> side(int slot) const;

  // A copy with a verdict and side values of its own.
  Client Detached() const;

  // For the engine, where several processes each read some of a client's blocks. TakeNews gives the
  // verdict and what was noted since its last call, and MergeNews adds that of another process.
  std::string TakeNews() const;
  void MergeNews(std::string_view news) const;
  // Appends the clients that this thread makes to `list`, unless it is null. Returns the last list.
  static std::vector<Client>* ListNewIn(std::vector<Client>* list);

  // How many rounds before this one the client took its model.
  int64_t staleness = 0;
  // The norms of the current value over the current stage's blocks, once MeasureNorms has run.
  std::optional<Norms> norms;
  // What the client kept from its last round, and keeps for its next; null if it keeps nothing.
  // Work may add entries to next_state; later steps only fill its arrays.
  std::shared_ptr<const Record> state;
  std::shared_ptr<Record> next_state;

 private:
  struct Notes;

  std::string id_;
  double weight_;
  ValuePtr value_;
  std::shared_ptr<Notes> notes_;
};

}  // namespace aggrex
