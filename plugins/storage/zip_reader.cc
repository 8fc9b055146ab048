#include "plugins/storage/zip_reader.h"

#include <zip.h>
#include <zlib.h>

#include <algorithm>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "core/format.h"
#include "core/format_support.h"
#include "core/text.h"

namespace aggrex::storage {

namespace {

// libzip takes a second to load a million members, so this looks at their number first. Past 65,535
// it stands in the Zip64 end record, which with what follows it is the file's last 98 bytes.
Status CheckMemberCount(const ByteSource& file) {
  constexpr int64_t kEndBytes = 98, kCountOffset = 32;
  if (file.size() < kEndBytes) return OkStatus();
  AGGREX_ASSIGN(const std::string end, ReadHeader(file, file.size() - kEndBytes, kEndBytes));
  uint64_t count = 0;
  if (end.starts_with("PK\6\6")) std::memcpy(&count, &end[kCountOffset], sizeof count);
  return CheckTensorCount(count);
}

// Serves small reads from a window, since libzip makes several for each member. The window grows
// while the reads follow each other closely.
class Windowed final : public ByteSource {
 public:
  explicit Windowed(ByteSourcePtr file) : file_(std::move(file)) {}

  int64_t size() const override { return file_->size(); }
  Status Read(int64_t offset, std::span<std::byte> out) const override {
    constexpr int64_t kLeast = 512, kMost = 65536;
    const int64_t count = out.size(), held = window_.size();
    if (count > kLeast || offset + count > size()) return file_->Read(offset, out);
    if (offset < start_ || offset + count > start_ + held) {
      const bool near = offset >= start_ && offset < start_ + held + 4 * kLeast;
      window_.resize(
          std::min(near ? std::clamp(2 * held, kLeast, kMost) : kLeast, size() - offset));
      start_ = offset;
      if (const Status status = file_->Read(offset, window_); !status.ok()) {
        window_.clear();
        return status;
      }
    }
    std::copy_n(window_.begin() + (offset - start_), count, out.begin());
    return OkStatus();
  }

 private:
  ByteSourcePtr file_;
  mutable int64_t start_ = 0;
  mutable std::vector<std::byte> window_;
};

}  // namespace

// libzip reads the file through Serve.
struct ZipReader::Archive {
  ~Archive() { zip_discard(zip); }

  static zip_int64_t Serve(void* self, void* data, zip_uint64_t size, zip_source_cmd_t command) {
    Archive& archive = *static_cast<Archive*>(self);
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      case ZIP_SOURCE_STAT:
        static_cast<zip_stat_t*>(data)->size = archive.file->size();
        static_cast<zip_stat_t*>(data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
      case ZIP_SOURCE_READ:
        return archive.Read(static_cast<std::byte*>(data), size);
      case ZIP_SOURCE_TELL:
        return archive.position;
      case ZIP_SOURCE_SEEK: {
        const int64_t target = zip_source_seek_compute_offset(
            archive.position, archive.file->size(), data, size, &archive.error);
        if (target >= 0) archive.position = target;
        return target < 0 ? -1 : 0;
      }
      case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&archive.error, data, size);
      default:
        return 0;
    }
  }

  int64_t Read(std::byte* out, uint64_t size) {
    size = std::min<uint64_t>(size, file->size() - position);
    bytes_read += size;
    status.Update(
        zip == nullptr && bytes_read > kMaxHeaderBytes
            ? BadInput("its zip directory is past the limit of ", kMaxHeaderBytes, " bytes")
            : file->Read(position, {out, size}));
    if (!status.ok()) {
      zip_error_set(&error, ZIP_ER_READ, 0);
      return -1;
    }
    position += size;
    return size;
  }

  Status Damaged(zip_error_t* cause) const {
    AGGREX_TRY(status);
    return BadInput("the zip archive is cut short or damaged (", zip_error_strerror(cause), ")");
  }

  ByteSourcePtr file;
  int64_t position = 0;
  int64_t bytes_read = 0;
  Status status;  // Of the file's reads.
  zip_error_t error{};
  zip_t* zip = nullptr;
};

StatusOr<ZipReader> ZipReader::Open(ByteSourcePtr file) {
  AGGREX_TRY(CheckMemberCount(*file));
  ZipReader reader;
  reader.archive_ = std::make_shared<Archive>();
  Archive& archive = *reader.archive_;
  archive.file = std::make_shared<Windowed>(std::move(file));
  zip_error_t error{};
  const absl::Cleanup free_message = [&] { zip_error_fini(&error); };
  zip_source_t* source = zip_source_function_create(Archive::Serve, &archive, &error);
  archive.zip = zip_open_from_source(source, ZIP_RDONLY, &error);
  if (archive.zip != nullptr) return reader;
  zip_source_free(source);
  return archive.Damaged(&error);
}

const ByteSource& ZipReader::file() const { return *archive_->file; }

size_t ZipReader::size() const { return zip_get_num_entries(archive_->zip, 0); }

std::string_view ZipReader::Name(size_t index) const {
  const char* name = zip_get_name(archive_->zip, index, 0);
  return name != nullptr ? name : "";
}

std::optional<size_t> ZipReader::Find(const std::string& name) const {
  const zip_int64_t index = zip_name_locate(archive_->zip, name.c_str(), 0);
  return index < 0 ? std::nullopt : std::optional<size_t>(index);
}

StatusOr<Member> ZipReader::Locate(size_t index) const {
  zip_t* zip = archive_->zip;
  zip_stat_t info;
  if (zip_stat_index(zip, index, 0, &info) != 0) return archive_->Damaged(zip_get_error(zip));
  const bool deflated = info.comp_method == ZIP_CM_DEFLATE;
  if (info.encryption_method != ZIP_EM_NONE || (!deflated && info.comp_method != ZIP_CM_STORE)) {
    return BadInput(Quote(Name(index)), " is encrypted, or compressed with other than deflate");
  }
  if (info.size == 0) return Member{};

  // libzip has no call for a member's offset, but to read the first byte it has to go there.
  zip_file_t* member = zip_fopen_index(zip, index, ZIP_FL_COMPRESSED);
  if (member == nullptr) return archive_->Damaged(zip_get_error(zip));
  char first = 0;
  const bool found = zip_fread(member, &first, 1) == 1;
  const int64_t offset = archive_->position - 1;
  zip_fclose(member);
  AGGREX_TRY(archive_->status);

  constexpr uint64_t kDeflateRatio = 1032;  // The most that deflate can achieve.
  if (!found || info.comp_size > archive_->file->size() - offset ||
      (deflated ? info.size / kDeflateRatio > info.comp_size : info.size != info.comp_size)) {
    return BadInput("the zip archive is cut short or damaged at ", Quote(Name(index)));
  }
  return Member{offset, static_cast<int64_t>(info.size),
                deflated ? static_cast<int64_t>(info.comp_size) : 0, info.crc};
}

Status Inflate(const ByteSource& file, const Member& member, int64_t count,
               absl::FunctionRef<Status(int64_t, std::span<const std::byte>)> take) {
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) return Failure("out of memory");
  const absl::Cleanup end = [&] { inflateEnd(&stream); };
  const int64_t piece = std::min<int64_t>(count, 1 << 18);
  std::vector<std::byte> in(piece), out(piece);
  uint32_t checksum = 0;
  for (int64_t done = 0; done < count;) {
    if (stream.avail_in == 0) {
      stream.avail_in = std::min<int64_t>(piece, member.deflated_size - stream.total_in);
      stream.next_in = reinterpret_cast<Bytef*>(in.data());
      AGGREX_TRY(file.Read(member.offset + stream.total_in, {in.data(), stream.avail_in}));
    }
    stream.avail_out = std::min(piece, count - done);
    stream.next_out = reinterpret_cast<Bytef*>(out.data());
    const int outcome = inflate(&stream, Z_NO_FLUSH);
    const size_t size = stream.total_out - done;
    if (outcome != Z_OK && !(outcome == Z_STREAM_END && stream.total_out == count)) {
      return BadInput("its compressed data is damaged");
    }
    checksum = crc32(checksum, stream.next_out - size, size);
    AGGREX_TRY(take(done, {out.data(), size}));
    done += size;
  }
  if (count < member.size || checksum == member.checksum) return OkStatus();
  return BadInput("its compressed data is damaged: the checksum does not match");
}

StatusOr<std::string> ReadFront(const ByteSource& file, const Member& member, int64_t count) {
  count = std::min(count, member.size);
  if (member.deflated_size == 0 || count > kMaxHeaderBytes) {
    return ReadHeader(file, member.offset, count);
  }
  std::string front;
  AGGREX_TRY(Inflate(file, member, count, [&](int64_t, std::span<const std::byte> piece) {
    front += AsText(piece);
    return OkStatus();
  }));
  return front;
}

}  // namespace aggrex::storage
