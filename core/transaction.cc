// The new content of NAME is written to a draft, .NAME.aggrex-new, whose flock is the claim on
// NAME. One file is committed by a rename. For several, a note that lists them all is first put
// beside each, as .NAME.aggrex-commit. The first file leads: its note is written first, removed
// last and locked by whoever works on the transaction, and the rename of its draft is the commit.
#include "core/transaction.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <filesystem>
#include <random>
#include <set>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/descriptor.h"
#include "core/file.h"
#include "core/text.h"

namespace aggrex {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDraft = ".aggrex-new";
constexpr std::string_view kNote = ".aggrex-commit";
constexpr std::string_view kNoteVersion = "aggrex commit 1";
constexpr int64_t kMaxNoteBytes = 64 << 20;
// The disk is set to work after each so many bytes, which leaves little for the last sync.
constexpr int64_t kWriteBackBytes = 4 << 20;

struct Participant {
  fs::path file;  // Absolute, in a folder whose path has no links.
  bool remove = false;

  fs::path Beside(std::string_view suffix) const {
    return file.parent_path() / absl::StrCat(".", file.filename().string(), suffix);
  }
  fs::path draft() const { return Beside(kDraft); }
  fs::path note() const { return Beside(kNote); }
};

struct Note {
  std::string token;  // Tells one transaction from another.
  std::vector<Participant> members;
};

Status Cannot(std::string_view action, const fs::path& path) {
  const std::string cause = SystemCause();
  return Failure("cannot ", action, " ", Quote(path.string()), ": ", cause);
}
Status InUse() { return Failure("another run is using it"); }

bool Exists(const fs::path& path) {
  struct stat info{};
  return lstat(path.c_str(), &info) == 0;
}

Status Delete(const fs::path& path) {
  return unlink(path.c_str()) == 0 || errno == ENOENT ? OkStatus() : Cannot("remove", path);
}

// Opens and locks `path`. Gives no descriptor if it is missing or, with O_EXCL, if it exists.
StatusOr<Descriptor> Lock(const fs::path& path, int flags = 0) {
  Descriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW | flags, 0666));
  if (!file && errno == (flags & O_EXCL ? EEXIST : ENOENT)) return file;
  if (!file) return Failure("cannot write there: ", SystemCause());
  if (flock(file.number(), LOCK_EX | LOCK_NB) != 0) {
    return errno == EWOULDBLOCK ? InUse() : Cannot("lock", path);
  }
  // Its holder may have renamed or removed it between the two calls above.
  struct stat locked{}, named{};
  if (fstat(file.number(), &locked) != 0 || lstat(path.c_str(), &named) != 0 ||
      locked.st_ino != named.st_ino) {
    return InUse();
  }
  return file;
}

Status SyncFolder(const fs::path& path) {
  const Descriptor folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  // EINVAL: this file system has no such thing as syncing a folder.
  if (folder && (fsync(folder.number()) == 0 || errno == EINVAL)) return OkStatus();
  return Cannot("sync the folder", path);
}

Status SyncFolders(std::span<const Participant> members) {
  std::set<fs::path> folders;
  for (const Participant& member : members) folders.insert(member.file.parent_path());
  for (const fs::path& folder : folders) AGGREX_TRY(SyncFolder(folder));
  return OkStatus();
}

// Fields end in NUL, and an empty one ends the note. Paths are relative to the note, so that a tree
// may be moved between the crash and the next run.
std::string NoteText(const Note& note, const Participant& beside) {
  std::string text = absl::StrCat(kNoteVersion, std::string(1, '\0'), note.token);
  for (const Participant& member : note.members) {
    text += '\0';
    text += member.remove ? '-' : '+';
    text += member.file.lexically_relative(beside.file.parent_path());
  }
  return text + std::string(2, '\0');
}

// A note that is missing or was cut short has no members.
StatusOr<Note> ReadNote(const Participant& beside) {
  if (!Exists(beside.note())) return Note{};
  AGGREX_ASSIGN(const ByteSourcePtr file, OpenFile(beside.note()));
  std::string text(std::min(file->size(), kMaxNoteBytes), '\0');
  AGGREX_TRY(file->Read(0, std::as_writable_bytes(std::span(text))));
  const std::vector<std::string> fields = absl::StrSplit(text, '\0', absl::SkipEmpty());
  if (!text.ends_with(std::string(2, '\0')) || fields.size() < 3) return Note{};
  if (fields[0] != kNoteVersion) {
    return Failure(Quote(beside.note().string()), " was left by another version of aggrex");
  }
  Note note{fields[1], {}};
  for (const std::string& field : std::span(fields).subspan(2)) {
    const fs::path path = beside.file.parent_path() / field.substr(1);
    note.members.push_back({path.lexically_normal(), field[0] == '-'});
  }
  return note;
}

Status Publish(const Participant& member) {
  if (member.remove) {
    AGGREX_TRY(Delete(member.file));
    return Delete(member.draft());
  }
  if (rename(member.draft().c_str(), member.file.c_str()) == 0) return OkStatus();
  return Cannot("replace", member.file);
}

Status DeleteNotes(std::span<const Participant> members) {
  for (size_t i = members.size(); i-- > 0;) AGGREX_TRY(Delete(members[i].note()));
  return OkStatus();
}

// What follows the rename of the leading file.
Status Complete(std::span<const Participant> members) {
  AGGREX_TRY(SyncFolders(members.first(1)));
  for (const Participant& member : members.subspan(1)) {
    if (Exists(member.draft())) AGGREX_TRY(Publish(member));
  }
  AGGREX_TRY(SyncFolders(members.subspan(1)));
  return DeleteNotes(members);
}

StatusOr<bool> Recover(const Participant& own) {
  if (!Exists(own.note())) return false;
  AGGREX_ASSIGN(const Descriptor own_draft, Lock(own.draft()));
  AGGREX_ASSIGN(const Note note, ReadNote(own));

  // A note has power over a file only if the same note lies beside that file.
  Descriptor lead_note;
  std::vector<Participant> members;
  for (const Participant& member : note.members) {
    AGGREX_ASSIGN(const Note theirs, ReadNote(member));
    if (theirs.token != note.token) {
      if (members.empty()) break;
      continue;
    }
    if (members.empty()) {
      AGGREX_ASSIGN(lead_note, Lock(member.note()));
      if (!lead_note) return InUse();
    }
    members.push_back(member);
  }

  const bool committed = !members.empty() && !Exists(members[0].draft());
  AGGREX_TRY(committed ? Complete(members) : DeleteNotes(members));
  AGGREX_TRY(Delete(own.note()));
  if (committed) return true;
  if (own_draft) AGGREX_TRY(Delete(own.draft()));
  for (const Participant& member : members) {
    const StatusOr<Descriptor> unclaimed = Lock(member.draft());
    if (unclaimed.ok() && *unclaimed) AGGREX_TRY(Delete(member.draft()));
  }
  return false;
}

StatusOr<fs::path> Resolve(const fs::path& path) {
  std::error_code error;
  fs::path resolved = fs::absolute(path, error);
  // weakly_canonical stops at a link whose target is yet to be written.
  for (int links = 0; links < 40 && fs::is_symlink(resolved, error); ++links) {
    resolved = resolved.parent_path() / fs::read_symlink(resolved, error);
  }
  resolved = fs::weakly_canonical(resolved, error);
  if (error) return Failure(error.message());
  return resolved.has_filename() ? resolved : resolved.parent_path();
}

}  // namespace

class Transaction::Draft final : public ByteSink {
 public:
  Draft(std::string name, Participant member)
      : name_(std::move(name)), member_(std::move(member)) {}
  ~Draft() override {
    if (file_ && discard_) unlink(member_.draft().c_str());
  }

  const Participant& member() const { return member_; }
  void Keep() { discard_ = false; }

  Status Claim() {
    AGGREX_TRY(Recover(member_).status());
    AGGREX_ASSIGN(const Descriptor abandoned, Lock(member_.draft()));
    // A note that appears now is another run's, which got ahead of this one.
    if (abandoned && !Exists(member_.note())) AGGREX_TRY(Delete(member_.draft()));
    AGGREX_ASSIGN(file_, Lock(member_.draft(), O_CREAT | O_EXCL));
    if (!file_ || Exists(member_.note())) return InUse();

    struct stat old{};
    if (stat(member_.file.c_str(), &old) != 0) return OkStatus();
    if (S_ISDIR(old.st_mode)) return Failure("it is a folder, not a file");
    if (!S_ISREG(old.st_mode)) return Failure("it is a pipe or a device, not a regular file");
    fchmod(file_.number(), (old.st_mode & 0777) | S_IRUSR | S_IWUSR);
    return OkStatus();
  }

  Status Write(int64_t offset, std::span<const std::byte> data) override {
    const Status status = file_.Write(offset, data);
    if (!status.ok()) return At(status, Quote(name_));
    const int64_t before = written_.fetch_add(data.size());
    if ((before + data.size()) / kWriteBackBytes != before / kWriteBackBytes) {
      sync_file_range(file_.number(), 0, 0, SYNC_FILE_RANGE_WRITE);  // Sync reports its errors.
    }
    return OkStatus();
  }

  Status Sync() { return fsync(file_.number()) == 0 ? OkStatus() : Cannot("write", name_); }

 private:
  std::string name_;  // As the user gave it.
  Participant member_;
  Descriptor file_;
  std::atomic<int64_t> written_ = 0;
  bool discard_ = true;
};

Transaction::Transaction() = default;

Transaction::~Transaction() {
  drafts_.clear();
  for (const std::string& folder : new_folders_) rmdir(folder.c_str());
}

StatusOr<ByteSink*> Transaction::Add(const std::string& path) {
  AGGREX_TRY(At(Claim(path, /*remove=*/false), Quote(path)));
  return drafts_.back().get();
}

Status Transaction::Remove(const std::string& path) {
  return At(Claim(path, /*remove=*/true), Quote(path));
}

Status Transaction::Claim(const std::string& path, bool remove) {
  const fs::path given(path);
  if (!given.has_filename()) return Failure("it is not the name of a file");
  AGGREX_ASSIGN(const fs::path folder,
                Resolve(given.has_parent_path() ? given.parent_path() : "."));
  Participant member{folder / given.filename(), remove};
  // A model folder's links may lead into a download cache, whose files are not ours to replace.
  if (!std::ranges::contains(folders_, folder.string())) {
    AGGREX_ASSIGN(member.file, Resolve(member.file));
  }
  for (const auto& other : drafts_) {
    if (other->member().file == member.file) return BadUsage("it would be written twice");
  }
  auto draft = std::make_unique<Draft>(path, std::move(member));
  AGGREX_TRY(draft->Claim());
  drafts_.push_back(std::move(draft));
  return OkStatus();
}

Status Transaction::AddFolder(const std::string& path) {
  const StatusOr<fs::path> folder = Resolve(path);
  AGGREX_TRY(At(folder.status(), Quote(path)));
  folders_.push_back(*folder);
  if (mkdir(folder->c_str(), 0777) == 0) {
    new_folders_.push_back(*folder);
    return SyncFolder(folder->parent_path());
  }
  if (errno != EEXIST) return Cannot("make the folder", path);
  return At(RecoverFile(path).status(), Quote(path));
}

std::vector<std::string> Transaction::Paths() const {
  std::vector<std::string> paths;
  paths.reserve(drafts_.size());
  for (const auto& draft : drafts_) paths.push_back(draft->member().file);
  return paths;
}

Status Transaction::Commit() {
  if (drafts_.empty()) return OkStatus();
  Note note{absl::StrCat(std::random_device()(), "-", std::random_device()()), {}};
  for (const auto& draft : drafts_) {
    AGGREX_TRY(draft->Sync());
    note.members.push_back(draft->member());
  }
  const std::vector<Participant>& members = note.members;

  Descriptor lead_note;
  const auto commit = [&]() -> Status {
    if (members.size() == 1) return Publish(members[0]);
    for (const Participant& member : members) {
      Descriptor file(open(member.note().c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
      if (!file || flock(file.number(), LOCK_EX) != 0) return Cannot("create", member.note());
      AGGREX_TRY(At(file.Write(0, AsBytes(NoteText(note, member))), Quote(member.note().string())));
      if (fsync(file.number()) != 0) return Cannot("write", member.note());
      if (!lead_note) lead_note = std::move(file);
    }
    AGGREX_TRY(SyncFolders(members));
    return Publish(members[0]);
  };
  const Status committed = commit();
  // With its notes in place, the loss of the leading draft would read as a commit.
  if (committed.ok() || !DeleteNotes(members).ok()) {
    for (const auto& draft : drafts_) draft->Keep();
    new_folders_.clear();
  }
  AGGREX_TRY(committed);

  const Status completed = Complete(members);
  if (completed.ok()) return completed;
  return Failure(completed.message(), ". ", Quote(members[0].file.string()),
                 " is already the new file",
                 members.size() > 1 ? ", and the next run puts the others in place" : "");
}

StatusOr<bool> RecoverFile(const std::string& path) {
  AGGREX_ASSIGN(const fs::path resolved, Resolve(path));
  std::error_code error;
  if (!fs::is_directory(resolved, error)) return Recover({resolved});
  bool finished = false;
  for (const std::string& name : ListFolder(resolved).value_or(std::vector<std::string>())) {
    std::string_view file = name;
    if (!absl::ConsumePrefix(&file, ".") || !absl::ConsumeSuffix(&file, kNote)) continue;
    AGGREX_ASSIGN(const bool committed, Recover({resolved / file}));
    finished |= committed;
  }
  return finished;
}

}  // namespace aggrex
