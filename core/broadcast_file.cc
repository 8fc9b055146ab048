#include "core/broadcast_file.h"

#include "core/container.h"
#include "core/fingerprint.h"
#include "core/message_size.h"

namespace aggrex {
namespace {

constexpr ContainerKind kExactModel{"FULL", "full model", 1};

struct BroadcastFooter {
  static constexpr uint32_t kTag = 0x54534342;  // "BCST"
  static constexpr uint32_t kVersion = 1;

  int64_t body_size = 0;
  uint32_t tag = kTag;
  uint32_t version = kVersion;
};

class Window final : public ByteSource {
 public:
  Window(ByteSourcePtr source, int64_t begin, int64_t end)
      : source_(std::move(source)), begin_(begin), size_(end - begin) {}

  int64_t size() const override { return size_; }
  Status Read(int64_t offset, std::span<std::byte> out) const override {
    if (offset < 0 || offset > size_ || out.size() > size_ - offset)
      return BadInput("it is truncated");
    return source_->Read(begin_ + offset, out);
  }

 private:
  ByteSourcePtr source_;
  int64_t begin_;
  int64_t size_;
};

}  // namespace

StatusOr<BroadcastFile> BroadcastFile::Read(const ByteSourcePtr& source) {
  const Status damaged = BadInput("it is not an aggrex broadcast, or it is truncated or altered");
  const int64_t end = source->size() - static_cast<int64_t>(sizeof(BroadcastFooter));
  if (end < 0) return damaged;
  BroadcastFooter footer;
  AGGREX_TRY(source->Read(end, std::as_writable_bytes(std::span(&footer, 1))));
  if (footer.tag != BroadcastFooter::kTag || footer.body_size < 0 || footer.body_size > end)
    return damaged;
  if (footer.version != BroadcastFooter::kVersion) {
    return BadInput("the broadcast has format version ", footer.version,
                    ", and this aggrex reads version ", BroadcastFooter::kVersion);
  }
  BroadcastFile file = {.body = std::make_shared<Window>(source, 0, footer.body_size)};
  AGGREX_ASSIGN(file.round,
                RoundFile::Read(std::make_shared<Window>(source, footer.body_size, end)));
  // Nothing is built for a model that the body is too short to hold.
  int64_t scalars = 0;
  for (const TensorType& tensor : file.round.type.tensors()) scalars += tensor.size();
  const int64_t least = file.round.spec.empty() ? scalars : scalars / kBlockSize * BlockBytes(0);
  if (footer.body_size < least) return damaged;
  return file;
}

StatusOr<int64_t> BroadcastFile::Finish(const RoundFile& round, int64_t size, ByteSink& sink) {
  std::string tail;
  AGGREX_TRY(round.Write(*StringSink(tail)));
  const BroadcastFooter footer = {size};
  tail += AsText(std::as_bytes(std::span(&footer, 1)));
  AGGREX_TRY(sink.Write(size, AsBytes(tail)));
  return size + tail.size();
}

StatusOr<int64_t> WriteExactModel(const Checkpoint& model, ByteSink& sink) {
  ContainerWriter writer(kExactModel, sink);
  const auto buffer = AllocateBytes(kSliceBytes);
  for (const Slice& slice : SlicesOf(model.type())) {
    AGGREX_TRY(model.Read(slice.segments, buffer.get()));
    AGGREX_TRY(writer.Add({buffer.get(), slice.bytes}).status());
  }
  return writer.Finish("");
}

Status ReadExactModel(ByteSourcePtr source, const ValueType& type, Executor& executor,
                      Sink& output) {
  AGGREX_ASSIGN(const auto reader, ContainerReader::Open(kExactModel, std::move(source)));
  const std::vector<Slice> slices = SlicesOf(type);
  const Status malformed = BadInput("its data does not fit its tensors");
  if (reader.chunks() != slices.size()) return malformed;
  return executor.ForEach(slices.size(), [&](size_t i, Arena& scratch) {
    if (reader.ChunkSize(i) != slices[i].bytes) return malformed;
    const std::span<std::byte> bytes = scratch.Allocate<std::byte>(slices[i].bytes);
    AGGREX_TRY(reader.Read(i, bytes));
    return output.Write(slices[i].segments, bytes.data());
  });
}

}  // namespace aggrex
