#include "core/manifest.h"

#include <elf.h>
#include <fcntl.h>

#include <cstring>

#include "absl/strings/str_split.h"
#include "core/descriptor.h"

namespace aggrex {

std::optional<Manifest> ReadManifest(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  auto read = [&](uint64_t offset, void* out, size_t size) {
    return file.Read(offset, {static_cast<std::byte*>(out), size}).ok();
  };
  auto text_of = [&](const Elf64_Shdr& section) {
    std::string text(std::min<uint64_t>(section.sh_size, 1 << 16), 0);
    return read(section.sh_offset, text.data(), text.size()) ? text : "";
  };

  Elf64_Ehdr header{};
  if (!read(0, &header, sizeof(header)) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
      header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_shstrndx >= header.e_shnum) {
    return std::nullopt;
  }
  std::vector<Elf64_Shdr> sections(header.e_shnum);
  if (!read(header.e_shoff, sections.data(), sections.size() * sizeof(Elf64_Shdr)))
    return std::nullopt;
  const std::string names = text_of(sections[header.e_shstrndx]);
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_name >= names.size() || std::strcmp(&names[section.sh_name], ".aggrex") != 0)
      continue;
    const std::string text = text_of(section);
    const std::vector<std::string> words =
        absl::StrSplit(std::string_view(text).substr(0, text.find('\0')), ' ', absl::SkipEmpty());
    if (!words.empty()) return Manifest{words[0], {words.begin() + 1, words.end()}};
  }
  return std::nullopt;
}

}  // namespace aggrex
