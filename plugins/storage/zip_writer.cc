// Zip libraries take each member as one stream, which would mean writing the model twice. The sizes
// are known beforehand, so this lays out the headers (PKWARE's APPNOTE 4.3, always as Zip64) and
// lets the threads write tensors in place.
#include "plugins/storage/zip_writer.h"

#include <libdeflate.h>
#include <zlib.h>

#include <deque>
#include <map>
#include <mutex>

#include "core/text.h"

namespace aggrex::storage {
namespace {

constexpr int64_t kAlignment = 64;
constexpr uint16_t kZip64Version = 45;
constexpr uint32_t kSeeZip64 = 0xFFFFFFFF;

template <typename... Fields>
std::string Pack(Fields... fields) {
  std::string out;
  (AppendBytes(out, fields), ...);
  return out;
}

// One member. As a sink it takes the member's content, and keeps each piece's checksum.
class Entry final : public ByteSink {
 public:
  Entry(ByteSink& file, std::string name, int64_t offset, int64_t size)
      : file_(file), name_(std::move(name)), offset_(offset), size_(size) {
    start_ = offset_ + LocalHeader().size();
  }

  int64_t end() const { return start_ + size_; }

  Status Write(int64_t offset, std::span<const std::byte> data) override {
    // Unlike zlib, libdeflate uses carry-less multiplication for this.
    const uint32_t checksum = libdeflate_crc32(0, data.data(), data.size());
    {
      const std::lock_guard lock(mutex_);
      pieces_[offset] = {data.size(), checksum};
    }
    return file_.Write(start_ + offset, data);
  }

  // Writes the local header, and appends the member's line of the central directory.
  Status Finish(std::string& directory) {
    int64_t covered = 0;
    for (const auto& [offset, piece] : pieces_) {
      if (offset != covered) break;
      checksum_ = crc32_combine(checksum_, piece.checksum, piece.size);
      covered += piece.size;
    }
    if (covered != size_) return Failure(Quote(name_), " was not written whole");
    const std::string extra = Pack(uint16_t{1}, uint16_t{24}, size_, size_, offset_);
    constexpr uint16_t kMadeOnUnix = 3 << 8 | kZip64Version;
    constexpr uint32_t kMode = 0100644U << 16;
    // After the shared fields: comment length, disk, internal and external attributes, offset.
    absl::StrAppend(&directory, Pack(uint32_t{0x02014B50}, kMadeOnUnix), SharedFields(extra.size()),
                    Pack(uint16_t{0}, uint16_t{0}, uint16_t{0}, kMode, kSeeZip64), name_, extra);
    return file_.Write(offset_, AsBytes(LocalHeader()));
  }

 private:
  struct Piece {
    size_t size;
    uint32_t checksum;
  };

  std::string SharedFields(uint16_t extra_size) const {
    constexpr uint16_t kUtf8Names = 1 << 11, kStored = 0, kMidnight = 0, kFirstDayOf1980 = 0x21;
    return Pack(kZip64Version, kUtf8Names, kStored, kMidnight, kFirstDayOf1980, checksum_,
                kSeeZip64, kSeeZip64, static_cast<uint16_t>(name_.size()), extra_size);
  }

  std::string LocalHeader() const {
    constexpr int64_t kFixedSize = 30;
    constexpr uint16_t kPaddingTag = 0x4246;  // The one that PyTorch pads with.
    std::string extra = Pack(uint16_t{1}, uint16_t{16}, size_, size_, kPaddingTag);
    const uint16_t padding = -(offset_ + kFixedSize + name_.size() + extra.size() + 2) % kAlignment;
    extra += Pack(padding) + std::string(padding, 'Z');
    return absl::StrCat(Pack(uint32_t{0x04034B50}), SharedFields(extra.size()), name_, extra);
  }

  ByteSink& file_;
  std::string name_;
  int64_t offset_, size_;
  int64_t start_ = 0;
  uint32_t checksum_ = 0;
  std::mutex mutex_;
  std::map<int64_t, Piece> pieces_;
};

// The Zip64 end record, its locator, and the plain end record that points to them.
std::string EndRecords(uint64_t count, int64_t offset, int64_t size) {
  constexpr uint32_t kDisk = 0;
  return Pack(uint32_t{0x06064B50}, uint64_t{44}, kZip64Version, kZip64Version, kDisk, kDisk, count,
              count, size, offset) +
         Pack(uint32_t{0x07064B50}, kDisk, offset + size, /*disks=*/uint32_t{1}) +
         Pack(uint32_t{0x06054B50}, kDisk, kSeeZip64, kSeeZip64, kSeeZip64,
              /*comment=*/uint16_t{0});
}

}  // namespace

Status CreateZip(const std::string& path, const ValueType& type, std::vector<NewMember> members,
                 ModelWriter& writer) {
  AGGREX_ASSIGN(ByteSink * file, writer.files().Add(path));
  const auto entries = std::make_shared<std::deque<Entry>>();
  int64_t end = 0;
  for (auto& [name, front, tensor] : members) {
    if (name.size() > UINT16_MAX || name.contains('\0')) {
      return Failure(Quote(path), ": a zip archive cannot hold the name ", Quote(name));
    }
    const int64_t size = front.size() + (tensor ? type[*tensor].bytes() : 0);
    Entry& entry = entries->emplace_back(*file, std::move(name), end, size);
    AGGREX_TRY(entry.Write(0, AsBytes(front)));
    if (tensor) writer.Place(*tensor, entry, front.size());
    end = entry.end();
  }
  writer.OnFinish([file, entries, end] {
    std::string directory;
    for (Entry& entry : *entries) AGGREX_TRY(entry.Finish(directory));
    directory += EndRecords(entries->size(), end, directory.size());
    return file->Write(end, AsBytes(directory));
  });
  return OkStatus();
}

}  // namespace aggrex::storage
