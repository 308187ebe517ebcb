#include "serializer/npy.h"

#include <iconv.h>
#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "runtime/core/elements.h"
#include "runtime/core/shape.h"
#include "runtime/core/storage.h"
#include "runtime/core/text.h"
#include "serializer/bools.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kHeaderAlignment = 64;
constexpr size_t kCodePointBytes = 4;
constexpr std::array<std::pair<std::string_view, DType>, 14> kCodes{{
    {"f2", DType::f16},
    {"f4", DType::f32},
    {"f8", DType::f64},
    {"i1", DType::i8},
    {"i2", DType::i16},
    {"i4", DType::i32},
    {"i8", DType::i64},
    {"u1", DType::u8},
    {"u2", DType::u16},
    {"u4", DType::u32},
    {"u8", DType::u64},
    {"b1", DType::boolean},
    {"c8", DType::c64},
    {"c16", DType::c128},
}};

struct Header {
  std::string kind;
  int64_t width = 0;
  bool big_endian = false;
  bool fortran_order = false;
  Shape shape;
};

std::string recode(std::string_view text, const char* from, const char* to) {
  iconv_t converter = iconv_open(to, from);
  if (reinterpret_cast<intptr_t>(converter) == -1) throw FileError("this system cannot convert NumPy's strings");
  std::string result(text.size() * kCodePointBytes, '\0');
  char* in = const_cast<char*>(text.data());
  char* out = result.data();
  size_t in_left = text.size(), out_left = result.size();
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  if (in_left > 0) throw FileError(message("a string is not valid {}", from));
  result.resize(result.size() - out_left);
  return result;
}

/// Removes the header from the front of `bytes`.
Header take_header(std::string_view& bytes) {
  if (!bytes.starts_with(kMagic)) throw FileError("it is not a .npy file: it lacks NumPy's signature");
  const size_t length_at = kMagic.size() + 2;
  const size_t start = length_at + (bytes.size() > length_at && bytes[kMagic.size()] == 1 ? 2 : 4);
  uint32_t length = 0;
  if (bytes.size() >= start) std::memcpy(&length, bytes.data() + length_at, start - length_at);
  if (bytes.size() < start + length) throw FileError("it is truncated inside its header");
  const std::string_view text = bytes.substr(start, length);
  bytes.remove_prefix(start + length);

  Header header;
  std::string order, fortran, sizes;
  if (RE2::PartialMatch(text, R"(['"]descr['"]\s*:\s*(\[|['"]\|O))")) {
    throw FileError("it holds Python objects or records; save an array of numbers or of str");
  }
  if (!RE2::PartialMatch(text, R"(['"]descr['"]\s*:\s*['"]([<>|=]?)(\w)(\d+))", &order, &header.kind, &header.width) ||
      !RE2::PartialMatch(text, R"(['"]fortran_order['"]\s*:\s*(True|False))", &fortran) ||
      !RE2::PartialMatch(text, R"(['"]shape['"]\s*:\s*\(([\d\s,L]*)\))", &sizes)) {
    throw FileError("its header is damaged");
  }
  // Otherwise a few bytes could stand for any number of strings.
  if (header.width == 0) throw FileError("its elements have a width of 0; save them with a width of 1");
  header.big_endian = order == ">";
  header.fortran_order = fortran == "True";
  std::erase_if(sizes, [](char letter) { return letter != ',' && std::isdigit(letter) == 0; });
  for (const std::string& size : split(sizes, ',')) {
    if (std::from_chars(size.data(), size.data() + size.size(), header.shape.emplace_back()).ec != std::errc()) {
      throw FileError(message("its header has the size {}, which is too large", size));
    }
  }
  return header;
}

Tensor read_strings(const Header& header, std::string_view data, size_t item_bytes) {
  Tensor tensor(DType::string, header.shape);
  for (std::string& text : tensor.values<std::string>()) {
    text = data.substr(0, item_bytes);
    data.remove_prefix(item_bytes);
    if (header.kind == "U") text = recode(text, header.big_endian ? "UTF-32BE" : "UTF-32LE", "UTF-8");
    text.erase(text.find_last_not_of('\0') + 1);
  }
  return tensor;
}

Tensor read_numbers(const Header& header, std::string_view data) {
  const std::string code = header.kind + to_text(header.width);
  const auto* found = std::ranges::find(kCodes, code, [](const auto& entry) { return entry.first; });
  if (found == kCodes.end()) throw FileError(message("its element type '{}' is not one of ONNX's", code));
  Tensor tensor = Tensor::borrow(found->second, header.shape, data.data()).clone();
  if (header.big_endian) {
    const int64_t word = header.kind == "c" ? header.width / 2 : header.width;
    auto* bytes = static_cast<char*>(tensor.data());
    for (size_t at = 0; at < tensor.byte_size(); at += word) std::reverse(bytes + at, bytes + at + word);
  }
  return with_valid_bools(tensor);
}

std::string header_for(const std::string& code, const Shape& shape) {
  std::string text = message("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{}), }}", code, join(shape),
                             shape.size() == 1 ? "," : "");
  const size_t lead = kMagic.size() + 4;
  text.resize(ceil_div(static_cast<int64_t>(lead + text.size() + 1), kHeaderAlignment) * kHeaderAlignment - lead, ' ');
  text.back() = '\n';
  return std::string(kMagic) + '\x01' + '\0' + static_cast<char>(text.size() % 256) +
         static_cast<char>(text.size() / 256) + text;
}

}  // namespace

Tensor parse_npy(std::string_view bytes) {
  Header header = take_header(bytes);
  const int64_t item_bytes = checked_multiply(header.width, header.kind == "U" ? kCodePointBytes : 1);
  const int64_t expected = checked_multiply(element_count(header.shape), item_bytes);
  if (std::ssize(bytes) < expected) {
    throw FileError(
        message("it is truncated: the shape {} needs {} bytes, but it has {}", header.shape, expected, bytes.size()));
  }
  if (header.fortran_order) std::ranges::reverse(header.shape);
  const bool is_text = header.kind == "U" || header.kind == "S";
  Tensor tensor = is_text ? read_strings(header, bytes, item_bytes) : read_numbers(header, bytes);
  if (!header.fortran_order) return tensor;
  std::vector<int64_t> reversed_axes;
  for (int axis = tensor.rank(); axis-- > 0;) reversed_axes.push_back(axis);
  return transposed(tensor, reversed_axes);
}

bool npy_can_hold(DType dtype) {
  return dtype == DType::string ||
         std::ranges::any_of(kCodes, [&](const auto& entry) { return entry.second == dtype; });
}

std::string serialize_npy(const Tensor& tensor) {
  if (tensor.dtype() != DType::string) {
    const auto* found = std::ranges::find(kCodes, tensor.dtype(), [](const auto& entry) { return entry.second; });
    if (found == kCodes.end()) throw FileError(message(".npy cannot hold {}; use .pb", tensor.dtype()));
    return header_for(std::string(found->first), tensor.shape())
        .append(static_cast<const char*>(tensor.data()), tensor.byte_size());
  }
  std::vector<std::string> wide;
  size_t item_bytes = kCodePointBytes;
  for (const std::string& text : tensor.values<std::string>()) {
    item_bytes = std::max(item_bytes, wide.emplace_back(recode(text, "UTF-8", "UTF-32LE")).size());
  }
  std::string bytes = header_for("U" + to_text(item_bytes / kCodePointBytes), tensor.shape());
  for (const std::string& text : wide) bytes.append(text).append(item_bytes - text.size(), '\0');
  return bytes;
}

}  // namespace twinrun
