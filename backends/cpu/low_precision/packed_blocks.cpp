#include "backends/cpu/low_precision/packed_blocks.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "backends/cpu/low_precision/convert_simd.h"
#include "backends/cpu/low_precision/shared_weights.h"
#include "runtime/core/minifloat.h"
#include "runtime/core/shape.h"

namespace twinrun::cpu {
namespace {

bool fit_in_float16(std::span<const float> values) {
  constexpr size_t kPiece = 256;
  std::array<uint16_t, kPiece> halves;
  std::array<float, kPiece> restored;
  for (size_t first = 0; first < values.size(); first += kPiece) {
    const std::span<const float> piece = values.subspan(first, std::min(kPiece, values.size() - first));
    simd::to_16_bits(DType::f16, piece.data(), halves.data(), std::ssize(piece));
    simd::from_16_bits(DType::f16, halves.data(), restored.data(), std::ssize(piece));
    if (!std::equal(piece.begin(), piece.end(), restored.begin())) return false;
  }
  return true;
}

template <class T>
T element_at(const std::byte* row, int64_t index) {
  T value;
  std::memcpy(&value, row + index * sizeof(T), sizeof(T));
  return value;
}

}  // namespace

PackedBlocks::PackedBlocks(const StoredBlocks& stored)
    : k(stored.k),
      columns(stored.columns),
      format{.block_size = stored.block_size, .bits = stored.bits},
      blocks(ceil_div(k, format.block_size)) {
  choose_types(stored);
  const PanelLayout layout(float32_micro_kernel(), ceil_div(blocks * format.bytes(), sizeof(Word)), columns);
  packed_.emplace(layout, [&](int64_t index, Word* packed) {
    std::fill_n(packed, layout.rows * layout[index].stride, Word{});
    fill(stored, layout[index], reinterpret_cast<std::byte*>(packed));
  });
}

std::shared_ptr<const PackedBlocks> PackedBlocks::shared_by(const KernelRequest& request, const StoredBlocks& stored) {
  // Scales may have been widened for each reader, so they go by their contents.
  const auto contents = [](const Tensor* tensor) {
    return tensor == nullptr
               ? 0
               : std::hash<std::string_view>()({static_cast<const char*>(tensor->data()), tensor->byte_size()});
  };
  const std::string form = message("blocks {} {} {} {} {} {}", stored.k, stored.columns, stored.block_size, stored.bits,
                                   contents(stored.scales), contents(stored.zero_points));
  return shared_weights<PackedBlocks>(request, *stored.fields, form,
                                      [&] { return std::make_shared<const PackedBlocks>(stored); });
}

float PackedBlocks::zero_point(const Tensor& stored, int64_t column, int64_t block) const {
  if (stored.dtype() == DType::f32) return static_cast<const float*>(stored.data())[column * blocks + block];
  const int64_t per_byte = 8 / format.bits;
  const uint8_t byte =
      static_cast<const uint8_t*>(stored.data())[column * ceil_div(blocks, per_byte) + block / per_byte];
  return static_cast<float>((byte >> (block % per_byte * format.bits)) % (1 << format.bits));
}

void PackedBlocks::choose_types(const StoredBlocks& stored) {
  if (fit_in_float16(stored.scales->values<float>())) format.scale_type = DType::f16;
  for (int64_t column = 0; stored.zero_points != nullptr && column < columns; ++column) {
    for (int64_t block = 0; block < blocks; ++block) {
      const float zero = zero_point(*stored.zero_points, column, block);
      if (zero != std::floor(zero) || zero < 0 || zero > UINT8_MAX) {
        format.zero_type = DType::f32;
        return;
      }
      if (zero != static_cast<float>(format.middle())) format.zero_type = DType::u8;
    }
  }
}

void PackedBlocks::fill(const StoredBlocks& stored, const Panel& panel, std::byte* packed) const {
  const auto* fields = as_words(stored.fields->data());
  const std::span<const float> scales = stored.scales->values<float>();
  const int64_t words = format.field_rows();
  const auto write_row = [&](DType dtype, std::byte* to, const auto& value_of) {
    std::array<float, kMostPanelWidth> row{};
    for (int64_t lane = 0; lane < panel.columns; ++lane) row[lane] = value_of(panel.first_column + lane);
    if (dtype == DType::f32) std::memcpy(to, row.data(), panel.columns * sizeof(float));
    if (dtype == DType::f16) simd::to_16_bits(dtype, row.data(), reinterpret_cast<uint16_t*>(to), panel.columns);
    if (dtype == DType::u8) std::copy_n(row.begin(), panel.columns, reinterpret_cast<uint8_t*>(to));
  };
  for (int64_t block = 0; block < blocks; ++block, packed += format.bytes() * panel.stride) {
    write_row(format.scale_type, packed, [&](int64_t column) { return scales[column * blocks + block]; });
    if (format.has_zero_points()) {
      write_row(format.zero_type, packed + format.scale_bytes() * panel.stride,
                [&](int64_t column) { return zero_point(*stored.zero_points, column, block); });
    }
    Word* rows = as_words(packed + format.header_bytes() * panel.stride);
    for (int64_t lane = 0; lane < panel.columns; ++lane) {
      const Word* own = fields + ((panel.first_column + lane) * blocks + block) * words;
      for (int64_t word = 0; word < words; ++word) rows[word * panel.stride + lane] = own[word];
    }
  }
}

const Word* PackedBlocks::block(const Panel& panel, int64_t index) const {
  return packed_->data() + panel.offset + index * format.bytes() * panel.stride / static_cast<int64_t>(sizeof(Word));
}

void PackedBlocks::dequantize_column(int64_t column, float* weights) const {
  const Panel panel = packed_->panel_of(column);
  const int64_t lane = column - panel.first_column, in_word = 32 / format.bits;
  for (int64_t first = 0; first < k; first += format.block_size) {
    const auto *scales = reinterpret_cast<const std::byte*>(block(panel, first / format.block_size)),
               *zeros = scales + format.scale_bytes() * panel.stride,
               *fields = scales + format.header_bytes() * panel.stride;
    const float scale = format.scale_type == DType::f32
                            ? element_at<float>(scales, lane)
                            : static_cast<float>(decode_minifloat(DType::f16, element_at<uint16_t>(scales, lane)));
    const float zero =
        format.zero_type == DType::f32
            ? element_at<float>(zeros, lane)
            : static_cast<float>(format.has_zero_points() ? element_at<uint8_t>(zeros, lane) : format.middle());
    for (int64_t word = 0, at = first; word < format.field_rows(); ++word) {
      auto bits = element_at<uint32_t>(fields, word * panel.stride + lane);
      for (const int64_t end = std::min(k, at + in_word); at < end; ++at, bits >>= format.bits)
        weights[at] = (static_cast<float>(bits & ((1U << format.bits) - 1)) - zero) * scale;
    }
  }
}

}  // namespace twinrun::cpu
