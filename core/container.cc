#include "core/container.h"

#include <algorithm>
#include <cstring>

#include "absl/crc/crc32c.h"
#include "core/stored.pb.h"
#include "core/text.h"
#include "core/type.h"

namespace aggrex {
namespace {

constexpr std::string_view kMagic = "AGRX";
constexpr size_t kArrayChunk = 64 << 20;
constexpr size_t kMaxDescription = 256 << 20;

struct Prelude {
  char magic[4];
  char tag[4];
  uint32_t version;

  bool Opens(const ContainerKind& kind) const {
    return std::string_view(magic, 4) == kMagic && std::string_view(tag, 4) == kind.tag;
  }
};

struct Footer {
  uint32_t header_size;
  uint32_t chunks;
  uint32_t checksum;  // Of the header, the table and the two fields above.
};

template <typename T>
std::span<std::byte> BytesOf(T& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

uint32_t Checksum(std::string_view bytes) {
  return static_cast<uint32_t>(absl::ComputeCrc32c(bytes));
}

}  // namespace

ContainerWriter::ContainerWriter(const ContainerKind& kind, ByteSink& sink)
    : kind_(kind), sink_(sink), end_(sizeof(Prelude)) {}

StatusOr<size_t> ContainerWriter::Add(std::span<const std::byte> chunk) {
  AGGREX_TRY(sink_.Write(end_, chunk));
  end_ += chunk.size();
  table_.push_back(chunk.size());
  table_.push_back(Checksum(AsText(chunk)));
  return table_.size() / 2 - 1;
}

Status ContainerWriter::AddRecord(const Record& record, stored::Record& out) {
  for (const auto& [name, value] : record.numbers) {
    auto& number = *out.add_numbers();
    number.set_name(name);
    number.set_value(value);
  }
  for (const auto& [name, array] : record.arrays) {
    auto& description = *out.add_arrays();
    description.set_name(name);
    description.set_dtype(static_cast<int>(array.dtype));
    description.set_first_chunk(table_.size() / 2);
    const size_t bytes = array.size * Width(array.dtype);
    for (size_t done = 0; done < bytes; done += kArrayChunk) {
      AGGREX_TRY(Add({array.data.get() + done, std::min(kArrayChunk, bytes - done)}).status());
    }
    description.set_chunks(table_.size() / 2 - description.first_chunk());
  }
  return OkStatus();
}

StatusOr<int64_t> ContainerWriter::Finish(std::string_view header) {
  Prelude prelude{.version = kind_.version};
  kMagic.copy(prelude.magic, 4);
  kind_.tag.copy(prelude.tag, 4);
  AGGREX_TRY(sink_.Write(0, BytesOf(prelude)));

  Footer footer{static_cast<uint32_t>(header.size()), static_cast<uint32_t>(table_.size() / 2)};
  std::string tail = absl::StrCat(header, AsText(std::as_bytes(std::span(table_))),
                                  AsText(BytesOf(footer).first(offsetof(Footer, checksum))));
  footer.checksum = Checksum(tail);
  tail += AsText(BytesOf(footer.checksum));
  AGGREX_TRY(sink_.Write(end_, AsBytes(tail)));
  return end_ + tail.size();
}

bool ContainerReader::Is(const ContainerKind& kind, const ByteSource& source) {
  Prelude prelude{};
  return source.Read(0, BytesOf(prelude)).ok() && prelude.Opens(kind);
}

StatusOr<ContainerReader> ContainerReader::Open(const ContainerKind& kind, ByteSourcePtr source) {
  Prelude prelude{};
  if (source->size() >= sizeof(Prelude)) AGGREX_TRY(source->Read(0, BytesOf(prelude)));
  if (!prelude.Opens(kind)) return BadInput("it is not an aggrex ", kind.name);
  if (prelude.version != kind.version) {
    return BadInput("the ", kind.name, " has format version ", prelude.version,
                    ", and this aggrex reads version ", kind.version);
  }

  const Status damaged = BadInput("the ", kind.name, " is truncated or altered");
  Footer footer{};
  if (source->size() < sizeof(Prelude) + sizeof(Footer)) return damaged;
  AGGREX_TRY(source->Read(source->size() - sizeof(Footer), BytesOf(footer)));
  const int64_t tail_size = footer.header_size + int64_t{footer.chunks} * 8 + sizeof(Footer);
  const int64_t chunks_end = source->size() - tail_size;
  if (tail_size > kMaxDescription || chunks_end < int64_t{sizeof(Prelude)}) return damaged;
  std::string tail(tail_size - sizeof(footer.checksum), 0);
  AGGREX_TRY(source->Read(chunks_end, std::as_writable_bytes(std::span(tail))));
  if (Checksum(tail) != footer.checksum) return damaged;

  ContainerReader reader;
  reader.offsets_.push_back(sizeof(Prelude));
  for (size_t chunk = 0; chunk < footer.chunks; ++chunk) {
    uint32_t entry[2];
    std::memcpy(entry, &tail[footer.header_size + chunk * sizeof(entry)], sizeof(entry));
    reader.offsets_.push_back(reader.offsets_.back() + entry[0]);
    reader.checksums_.push_back(entry[1]);
  }
  if (reader.offsets_.back() != chunks_end) return damaged;
  reader.header_ = tail.substr(0, footer.header_size);
  reader.source_ = std::move(source);
  return reader;
}

Status ContainerReader::Read(size_t chunk, std::span<std::byte> out) const {
  AGGREX_TRY(source_->Read(offsets_[chunk], out));
  if (Checksum(AsText(out)) == checksums_[chunk]) return OkStatus();
  return BadInput("the data is altered: a checksum does not match");
}

StatusOr<Record> ContainerReader::ReadRecord(const stored::Record& description) const {
  Record record;
  for (const auto& number : description.numbers()) record.numbers[number.name()] = number.value();
  size_t next = 0;  // Arrays may not share chunks, so they are no larger than the source.
  for (const auto& stored : description.arrays()) {
    const Status malformed = BadInput("array ", Quote(stored.name()), " is malformed");
    const size_t first = stored.first_chunk();
    if (stored.dtype() >= kDTypeCount || first < next || first > chunks() ||
        stored.chunks() > chunks() - first) {
      return malformed;
    }
    next = first + stored.chunks();
    const auto dtype = static_cast<DType>(stored.dtype());
    const size_t bytes = offsets_[next] - offsets_[first];
    if (bytes % Width(dtype) != 0) return malformed;
    const Array array = Array::Uninitialized(dtype, bytes / Width(dtype));
    for (size_t chunk = first; chunk < next; ++chunk) {
      AGGREX_TRY(
          Read(chunk, {array.data.get() + offsets_[chunk] - offsets_[first], ChunkSize(chunk)}));
    }
    record.arrays[stored.name()] = array;
  }
  return record;
}

}  // namespace aggrex
