#include "plugins/formats/numpy/array_header.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/format_support.h"
#include "core/text.h"
#include "plugins/storage/zip_writer.h"

namespace aggrex::numpy {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr int64_t kUsualHeaderBytes = 128;
constexpr int64_t kMaxArrayHeaderBytes = 65536;

struct Code {
  std::string_view text;
  DType dtype;
};
constexpr Code kCodes[] = {{"b1", DType::kBool}, {"u1", DType::kU8},  {"i1", DType::kI8},
                           {"u2", DType::kU16},  {"i2", DType::kI16}, {"u4", DType::kU32},
                           {"i4", DType::kI32},  {"u8", DType::kU64}, {"i8", DType::kI64},
                           {"f2", DType::kF16},  {"f4", DType::kF32}, {"f8", DType::kF64},
                           {"c8", DType::kC64}};

// What follows `key` in the header, which is a Python dict literal of three keys.
std::string_view After(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  return colon == header.npos ? "" : absl::StripLeadingAsciiWhitespace(header.substr(colon + 1));
}

Status ParseDescr(std::string_view text, storage::Strided& array) {
  if (text.starts_with('[')) return BadInput("it is a structured array, not one of plain numbers");
  if (text.size() < 3) return BadInput("its header has no dtype");
  const std::string_view descr = text.substr(1, text.find(text[0], 1) - 1);
  std::string_view code = descr;
  array.big_endian = code.starts_with('>');
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  const Code* known = std::ranges::find(kCodes, code, &Code::text);
  if (known != std::end(kCodes)) {
    array.dtype = known->dtype;
    return OkStatus();
  }
  if (code == "O") {
    return BadInput(
        "it holds pickled Python objects, which aggrex never loads; save the arrays themselves, "
        "with np.savez(path, **arrays) for a dict or np.savez(path, *arrays) for a list");
  }
  return BadInput("its dtype ", Quote(descr), " cannot be aggregated",
                  code.starts_with('V') ? ": NumPy saves bfloat16 and float8 as untyped bytes; use "
                                          "safetensors for those"
                                        : "");
}

Status ParseShape(std::string_view text, std::vector<int64_t>& shape) {
  if (!absl::ConsumePrefix(&text, "(")) return BadInput("its header has no shape");
  text = text.substr(0, text.find(')'));
  for (const std::string_view size : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    // Python 2 wrote long integers with an L.
    if (!absl::SimpleAtoi(absl::StripSuffix(size, "L"), &shape.emplace_back())) {
      return BadInput("its shape ", Quote(text), " is malformed");
    }
  }
  return OkStatus();
}

}  // namespace

StatusOr<storage::Strided> ReadArrayHeader(const ByteSource& file, const storage::Member& member) {
  AGGREX_ASSIGN(std::string front, storage::ReadFront(file, member, kUsualHeaderBytes));
  if (front.size() < 12 || !front.starts_with(kMagic)) return NotA("NumPy array", front);
  const int version = static_cast<uint8_t>(front[kMagic.size()]);
  if (version < 1 || version > 3) return BadInput("it is in version ", version, " of .npy");
  const size_t length_bytes = version == 1 ? 2 : 4;
  const size_t start = kMagic.size() + 2 + length_bytes;
  uint32_t length = 0;
  std::memcpy(&length, &front[start - length_bytes], length_bytes);
  if (length > kMaxArrayHeaderBytes) {
    return BadInput("its header is past the limit of ", kMaxArrayHeaderBytes, " bytes");
  }

  storage::Strided array{.offset = static_cast<int64_t>(start + length)};
  if (array.offset > member.size) return BadInput("it is cut short within its header");
  if (array.offset > front.size()) {
    AGGREX_ASSIGN(front, storage::ReadFront(file, member, array.offset));
  }
  const std::string_view header = std::string_view(front).substr(start, length);
  AGGREX_TRY(ParseDescr(After(header, "descr"), array));
  AGGREX_TRY(ParseShape(After(header, "shape"), array.shape));
  const std::string_view fortran = After(header, "fortran_order");
  if (!fortran.starts_with("True") && !fortran.starts_with("False")) {
    return BadInput("its header has no fortran_order");
  }
  array.strides = storage::DenseStrides(array.shape, /*row_major=*/fortran.starts_with("False"));

  double bytes = ElementBytes(array.dtype);
  for (const int64_t size : array.shape) bytes *= size;
  if (bytes >= 0 && bytes < member.size - array.offset) {
    return BadInput("more bytes follow the array; save several arrays with np.savez");
  }
  return array;
}

StatusOr<std::string> ArrayHeader(const TensorType& type) {
  const Code* known = std::ranges::find(kCodes, type.dtype, &Code::dtype);
  if (known == std::end(kCodes)) {
    return BadUsage("tensor ", Quote(type.name), " is ", DTypeName(type.dtype),
                    ", which NumPy lacks; write .safetensors or .pt");
  }
  std::string dict =
      absl::StrCat("{'descr': '", Width(type.dtype) == 1 ? "|" : "<", known->text,
                   "', 'fortran_order': False, 'shape': (", absl::StrJoin(type.shape, ", "),
                   type.shape.size() == 1 ? "," : "", "), }");
  std::string header = absl::StrCat(kMagic, std::string_view("\x01\x00", 2));
  while ((header.size() + 2 + dict.size() + 1) % 64 != 0) dict += ' ';
  storage::AppendBytes<uint16_t>(header, dict.size() + 1);
  return absl::StrCat(header, dict, "\n");
}

}  // namespace aggrex::numpy
